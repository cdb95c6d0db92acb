/* The ways in and out that C can't express: taking the caller's registers, and giving them back. */
#include "compat/entry.h"

/* clang-format off */
__asm__(
    FUNCTION_MACROS("hint #34") /* BTI C */

    /* `operation` is stp or ldp. */
    ".macro callee_saved operation, context\n"
    "    \\operation x19, x20, [\\context, #8*19]\n"
    "    \\operation x21, x22, [\\context, #8*21]\n"
    "    \\operation x23, x24, [\\context, #8*23]\n"
    "    \\operation x25, x26, [\\context, #8*25]\n"
    "    \\operation x27, x28, [\\context, #8*27]\n"
    "    \\operation x29, x30, [\\context, #8*29]\n"
    "    add x9, \\context, #8*72\n"
    "    \\operation d8, d9, [x9]\n"
    "    \\operation d10, d11, [x9, #16]\n"
    "    \\operation d12, d13, [x9, #32]\n"
    "    \\operation d14, d15, [x9, #48]\n"
    ".endm\n"

    /* `body` gets the context in `argument`. */
    ".macro with_context name, body, argument\n"
    "    function \\name\n"
    "    mov x10, sp\n"
    "    sub sp, sp, #" AS_TEXT(CONTEXT_SIZE) " + 16\n"
    "    .cfi_def_cfa_offset " AS_TEXT(CONTEXT_SIZE) " + 16\n"
    "    stp x29, x30, [sp]\n"
    "    .cfi_rel_offset x29, 0\n"
    "    .cfi_rel_offset x30, 8\n"
    "    add \\argument, sp, #16\n"
    "    callee_saved stp, \\argument\n"
    "    str x10, [\\argument, #8*31]\n"
    "    mov x29, sp\n"
    "    bl \\body\n"
    "    ldp x29, x30, [sp]\n"
    "    .cfi_restore x29\n"
    "    .cfi_restore x30\n"
    "    add sp, sp, #" AS_TEXT(CONTEXT_SIZE) " + 16\n"
    "    .cfi_def_cfa_offset 0\n"
    "    ret\n"
    "    end \\name\n"
    ".endm\n"

    ".pushsection .text\n"
    "with_context _Unwind_RaiseException, usp_raise, x1\n"
    "with_context _Unwind_Resume_or_Rethrow, usp_rethrow, x1\n"
    "with_context _Unwind_Resume, usp_resume, x1\n"
    "with_context _Unwind_ForcedUnwind, usp_force, x3\n"
    "with_context _Unwind_Backtrace, usp_trace, x2\n"

    ".irp name, backtrace, unw_backtrace\n"
    "function \\name\n"
    "    adrp x16, usp_\\name\n"
    "    ldr x16, [x16, :lo12:usp_\\name]\n"
    "    br x16\n"
    "end \\name\n"
    ".endr\n"

    /* The context is below the new sp, where a signal may overwrite it, so sp moves last. To a
     * profiler, the frame being entered is the caller from the start. A return, unlike a branch,
     * needs no BTI mark at the landing pad. */
    ".hidden usp_context_install\n"
    "function usp_context_install\n"
    "    .cfi_signal_frame\n"
    LANDING_PROBE("8@x1 8@x2")
    "    mov x16, x1\n"
    "    mov x17, x2\n"
    "    .cfi_def_cfa x0, 0\n"
    "    .cfi_register 31, 16\n"
    "    .cfi_register 30, 17\n"
    "    .irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n"
    "    .cfi_offset \\number, 8*\\number\n"
    "    .endr\n"
    "    callee_saved ldp, x0\n"
    "    .cfi_def_cfa x16, 0\n"
    "    .irp number, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29\n"
    "    .cfi_same_value \\number\n"
    "    .endr\n"
    "    ldp x2, x3, [x0, #16]\n"
    "    ldp x0, x1, [x0]\n"
    "    mov sp, x16\n"
    "    ret x17\n"
    "end usp_context_install\n"
    ".popsection\n");
/* clang-format on */
