/* 32-bit x86, as its System V ABI and Linux define it. Only calls are decoded, so a walk ends at
 * code with no CFI. */
#include "arch/decode.h"

#include <elf.h>

/* For a handler with SA_SIGINFO. Any other has a frame with no ucontext_t, and a complex rule. */
static const uint8_t sigreturn_code[] = {
    0xb8, 0xad, 0x00, 0x00, 0x00, /* mov $SYS_rt_sigreturn, %eax */
    0xcd, 0x80,                   /* int $0x80 */
};

/* The length of a call, or 0 for any other instruction. */
static unsigned call_length(struct reader *code)
{
    enum { CALL_RELATIVE = 0xe8, GROUP_5 = 0xff, CALL_INDIRECT = 2, HAS_SIB = 4, NO_BASE = 5 };
    unsigned opcode = read_u8(code);
    if (opcode != GROUP_5)
        return opcode == CALL_RELATIVE ? 5 : 0;
    unsigned modrm = read_u8(code), mode = modrm >> 6;
    if ((modrm >> 3 & 7) != CALL_INDIRECT)
        return 0;
    if (mode == 3)
        return 2;
    bool has_sib = (modrm & 7) == HAS_SIB;
    unsigned base = (has_sib ? read_u8(code) : modrm) & 7;
    return 2 + has_sib + (mode == 1 ? 1 : mode == 2 || base == NO_BASE ? 4 : 0);
}

static bool decode_call(struct bytes code, size_t offset, struct instruction *instruction)
{
    struct bytes rest = bytes_from(code, offset);
    struct reader reader = reader_over(rest);
    *instruction = (struct instruction){.length = call_length(&reader), .flow = FLOW_CALL};
    return instruction->length && instruction->length <= rest.size;
}

static const struct landmark landmarks[] = {{.kind = LANDMARK_NONE}};

static const struct instruction_set instructions = {
    .arch = &usp_i386,
    .decode = decode_call,
    .knows_only_calls = true,
    .landmarks = landmarks,
    .call_push = 4,
    .min_length = 1,
    .max_length = 15,
};

const struct arch usp_i386 = {
    .name = "i386",
    .elf_machine = EM_386,
    .word_size = 4,
    .instructions = &instructions,
    .register_count = 9,
    .pc = 8,
    .sp = 4,
    .fp = 5,
    .ra = 8,
    .callee_saved = REGISTER_BIT(3) | REGISTER_BIT(5) | REGISTER_BIT(6) | REGISTER_BIT(7),
    .register_names = {"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"},
    .user_word = {6, 1, 2, 0, 15, 5, 3, 4, 12},
    .ucontext_word = {16, 15, 14, 13, 12, 11, 10, 9, 19},
    .ucontext_offset = 3 * 4 + 128, /* the handler's arguments, and a siginfo_t */
    .sigreturn_code = {sigreturn_code, sizeof sigreturn_code},
    .sigreturn_call_offset = 5,
};
