/* A CPU, as data. Every CPU is described in every build, since a core may come from another.
 * Registers go by their DWARF numbers.
 */
#pragma once

#include "arch/rule.h"
#include "image/bytes.h"

enum { REGISTER_COUNT = 33 };

#define REGISTER_BIT(number) (1ULL << (number))

struct registers {
    uint64_t value[REGISTER_COUNT];
    uint64_t known; /* a REGISTER_BIT for each value that holds */
};

struct arch {
    const char *name;
    uint16_t elf_machine;
    uint8_t word_size; /* of an address, a register and a stack slot, in bytes */
    const struct instruction_set *instructions;
    uint8_t register_count;
    uint8_t pc, sp, fp;
    uint8_t ra; /* the column of a CFI row that holds the return address */
    bool has_link_register;
    uint64_t callee_saved;
    const char *register_names[REGISTER_COUNT];

    /* Where each register lies, in words, in user_regs_struct (ptrace and NT_PRSTATUS)... */
    uint8_t user_word[REGISTER_COUNT];
    /* ...and in a ucontext_t, which lies `ucontext_offset` bytes above a signal trampoline's sp. */
    uint8_t ucontext_word[REGISTER_COUNT];
    uint16_t ucontext_offset;

    /* The two instructions of a signal trampoline, and where the second starts. */
    struct bytes sigreturn_code;
    uint8_t sigreturn_call_offset;
};

extern const struct arch usp_x86_64, usp_aarch64, usp_i386;

/* NULL for a CPU that is not supported. */
const struct arch *usp_arch_for(uint16_t elf_machine);

/* False if `user_regs` is too short, as a 32-bit thread's is. */
bool usp_registers_from_user(const struct arch *arch, struct bytes user_regs,
                             struct registers *registers);

/* From one of this process. */
void usp_registers_from_ucontext(const struct arch *arch, const void *ucontext,
                                 struct registers *registers);

struct rule usp_signal_rule(const struct arch *arch);

static inline bool register_known(const struct registers *registers, uint64_t number)
{
    return number < REGISTER_COUNT && (registers->known & REGISTER_BIT(number));
}

static inline void register_set(struct registers *registers, unsigned number, uint64_t value)
{
    registers->value[number] = value;
    registers->known |= REGISTER_BIT(number);
}
