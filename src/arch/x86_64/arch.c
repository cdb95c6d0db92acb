/* x86-64, as its System V ABI and Linux define it. */
#include "arch/decode.h"

#include <elf.h>

static const uint8_t sigreturn_code[] = {
    0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, /* mov $SYS_rt_sigreturn, %rax */
    0x0f, 0x05,                               /* syscall */
};

const struct arch usp_x86_64 = {
    .name = "x86-64",
    .elf_machine = EM_X86_64,
    .word_size = 8,
    .instructions = &usp_x86_64_instructions,
    .register_count = 17,
    .pc = 16,
    .sp = 7,
    .fp = 6,
    .ra = 16,
    .callee_saved = REGISTER_BIT(3) | REGISTER_BIT(6) | (REGISTER_BIT(16) - REGISTER_BIT(12)),
    .register_names = {"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10",
                       "r11", "r12", "r13", "r14", "r15", "rip"},
    .user_word = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16},
    .ucontext_word = {18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21},
    .sigreturn_code = {sigreturn_code, sizeof sigreturn_code},
    .sigreturn_call_offset = 7,
};
