/* The ways in and out that C can't express: taking the caller's registers, and giving them back. */
#include "compat/entry.h"

/* clang-format off */
__asm__(
    FUNCTION_MACROS("endbr64")

    /* `body` gets the context in `argument`. */
    ".macro with_context name, body, argument\n"
    "    function \\name\n"
    "    sub $" AS_TEXT(CONTEXT_SIZE) " + 8, %rsp\n"
    "    .cfi_adjust_cfa_offset " AS_TEXT(CONTEXT_SIZE) " + 8\n"
    "    lea " AS_TEXT(CONTEXT_SIZE) " + 16(%rsp), %rax\n"
    "    mov -8(%rax), %r11\n"
    "    mov %rbx, 8*3(%rsp)\n"
    "    mov %rbp, 8*6(%rsp)\n"
    "    mov %rax, 8*7(%rsp)\n"
    "    .irp number, 12, 13, 14, 15\n"
    "    mov %r\\number, 8*\\number(%rsp)\n"
    "    .endr\n"
    "    mov %r11, 8*16(%rsp)\n"
    "    mov %rsp, \\argument\n"
    "    call \\body\n"
    "    add $" AS_TEXT(CONTEXT_SIZE) " + 8, %rsp\n"
    "    .cfi_def_cfa_offset 8\n"
    "    ret\n"
    "    end \\name\n"
    ".endm\n"

    ".pushsection .text\n"
    "with_context _Unwind_RaiseException, usp_raise, %rsi\n"
    "with_context _Unwind_Resume_or_Rethrow, usp_rethrow, %rsi\n"
    "with_context _Unwind_Resume, usp_resume, %rsi\n"
    "with_context _Unwind_ForcedUnwind, usp_force, %rcx\n"
    "with_context _Unwind_Backtrace, usp_trace, %rdx\n"

    ".irp name, backtrace, unw_backtrace\n"
    "function \\name\n"
    "    jmp *usp_\\name(%rip)\n"
    "end \\name\n"
    ".endr\n"

    /* unw_getcontext. The registers go where the kernel would put them, from r8 at word 5 on. */
    "function _Ux86_64_getcontext\n"
    "    .set .Lword, 5\n"
    "    .irp name, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx\n"
    "    mov %\\name, 8*.Lword(%rdi)\n"
    "    .set .Lword, .Lword + 1\n"
    "    .endr\n"
    "    lea 8(%rsp), %rax\n"
    "    mov %rax, 8*20(%rdi)\n"
    "    mov (%rsp), %rax\n"
    "    mov %rax, 8*21(%rdi)\n"
    "    movq $0, 8*23(%rdi)\n" /* the segment selectors */
    /* libunwind's setcontext loads the floating-point environment. Storing it masks every trap. */
    "    lea 8*53(%rdi), %rax\n"
    "    mov %rax, 8*28(%rdi)\n"
    "    fnstenv (%rax)\n"
    "    fldcw (%rax)\n"
    "    stmxcsr 24(%rax)\n"
    "    xor %eax, %eax\n"
    "    ret\n"
    "end _Ux86_64_getcontext\n"

    /* The context is below the new sp, where a signal may overwrite it, so sp moves last. To a
     * profiler, the frame being entered is the caller from the start. */
    ".hidden usp_context_install\n"
    "function usp_context_install\n"
    "    .cfi_signal_frame\n"
    LANDING_PROBE("8@%rsi 8@%rdx")
    "    mov %rsi, %r10\n"
    "    mov %rdx, %r11\n"
    "    .cfi_def_cfa %rdi, 0\n"
    "    .cfi_register %rsp, %r10\n"
    "    .cfi_register %rip, %r11\n"
    "    .irp number, 3, 6, 12, 13, 14, 15\n"
    "    .cfi_offset \\number, 8*\\number\n"
    "    .endr\n"
    "    mov 8*0(%rdi), %rax\n"
    "    mov 8*1(%rdi), %rdx\n"
    "    mov 8*2(%rdi), %rcx\n"
    "    mov 8*3(%rdi), %rbx\n"
    "    mov 8*4(%rdi), %rsi\n"
    "    mov 8*6(%rdi), %rbp\n"
    "    .irp number, 8, 9, 12, 13, 14, 15\n"
    "    mov 8*\\number(%rdi), %r\\number\n"
    "    .endr\n"
    "    .cfi_def_cfa %r10, 0\n"
    "    .irp number, 3, 6, 12, 13, 14, 15\n"
    "    .cfi_same_value \\number\n"
    "    .endr\n"
    "    mov 8*5(%rdi), %rdi\n"
    "    mov %r10, %rsp\n"
    "    notrack jmp *%r11\n"
    "end usp_context_install\n"
    ".popsection\n");
/* clang-format on */
