/* The step out of a Go frame that has left its stack, or that a signal handler made up. eBPF
 * compiles this file too.
 *
 * Go runs its runtime, the vDSO and C on a thread's system stack, and the callers wait on a
 * goroutine's. Each kind of step first finds the sp that the function had before it switched.
 */
#pragma once

#include "arch/step.h"

/* A RULE_RUNTIME holds the frame's size as its cfa_offset, one of these as its ra_offset, and an
 * operand as its fp_offset. */
enum go_step_kind {
    GO_SP_UNKNOWN,
    GO_SP_BY_FRAME_POINTER,
    GO_SP_IN_REGISTER,
    GO_SP_IN_GOROUTINE, /* operand: the offset of m.curg */
    GO_SP_BY_DEPTH,     /* operand: the lower of the two stack slots that hold g and the depth */
    GO_INJECTED_CALL,   /* operand: as in a packed rule */
};

/* Of the thread's innermost frame. */
struct go_registers {
    uint64_t pc;
    uint64_t g;        /* r14 or x28: a guess, as C code may use it for anything */
    uint64_t saved_sp; /* rdx or x2 */
};

/* Their DWARF numbers. */
enum { GO_X86_PC = 16, GO_X86_G = 14, GO_X86_SAVED_SP = 1 };
enum { GO_AARCH64_PC = 32, GO_AARCH64_G = 28, GO_AARCH64_SAVED_SP = 2 };

/* The runtime's assembly and its C parts rely on these, so they stay put between versions. */
enum { GO_G_STACK_LOW = 0, GO_G_STACK_HIGH = 8, GO_G_M = 48, GO_M_G0 = 0 };
enum { GO_G_SAVED_SP = 56, GO_G_SAVED_PC = 64, GO_G_SELF = 72 };

#define GO_STEP_INLINE static inline __attribute__((always_inline))

/* `g` is believed only if its thread's system stack is the one that the frame is on. */
GO_STEP_INLINE bool go_sp_in_goroutine(uint64_t g, uint32_t curg_offset, uint64_t *sp,
                                       read_word_fn *read_word, void *memory)
{
    uint64_t m, g0, low, high;
    return read_word(memory, g + GO_G_M, &m) && read_word(memory, m + GO_M_G0, &g0) &&
           read_word(memory, g0 + GO_G_STACK_LOW, &low) &&
           read_word(memory, g0 + GO_G_STACK_HIGH, &high) && low <= *sp && *sp <= high &&
           read_word(memory, m + curg_offset, &g) && read_word(memory, g + GO_G_SAVED_SP, sp);
}

/* A callback may move the goroutine's stack, so a call into C keeps a distance from its top. If it
 * was on the system stack already, it keeps no g, and the sp itself. */
GO_STEP_INLINE bool go_sp_by_depth(uint32_t slots, bool is_aarch64, uint64_t *sp,
                                   read_word_fn *read_word, void *memory)
{
    uint64_t g, depth, top = 0;
    if (!read_word(memory, *sp + slots + (is_aarch64 ? 0 : 8), &g) ||
        !read_word(memory, *sp + slots + (is_aarch64 ? 8 : 0), &depth) ||
        (g && !read_word(memory, g + GO_G_STACK_HIGH, &top)))
        return false;
    *sp = g ? top - depth : depth;
    return true;
}

/* The rule of a frame of `size` bytes. AArch64 keeps the return address at the bottom, and fp just
 * below that. */
GO_STEP_INLINE struct rule go_frame_rule(uint32_t size, bool saves_fp, bool is_aarch64)
{
    if (is_aarch64)
        return (struct rule){RULE_SP, size, size, size && saves_fp ? size + 8 : 0};
    return (struct rule){RULE_SP, size + 8, 8, size && saves_fp ? 16 : 0};
}

/* As step_packed, for a RULE_RUNTIME. The caller's sp may lie anywhere. */
GO_STEP_INLINE enum step_result go_step(struct rule rule, struct frame *frame,
                                        const struct go_registers *registers, bool is_aarch64,
                                        read_word_fn *read_word, void *memory)
{
    uint32_t size = rule.cfa_offset, kind = rule.ra_offset, operand = rule.fp_offset;
    struct frame next = *frame;
    bool found = true;
    if (kind == GO_SP_BY_FRAME_POINTER)
        next.sp = frame->fp + 8 - (is_aarch64 ? 0 : size);
    else if (kind == GO_SP_IN_REGISTER && frame->interrupted && frame->pc == registers->pc)
        next.sp = registers->saved_sp;
    else if (kind == GO_SP_IN_GOROUTINE)
        found = go_sp_in_goroutine(registers->g, operand, &next.sp, read_word, memory);
    else if (kind == GO_SP_BY_DEPTH)
        found = go_sp_by_depth(operand, is_aarch64, &next.sp, read_word, memory);
    else if (kind != GO_INJECTED_CALL)
        return STEP_NOT_PACKED;
    if (!found)
        return STEP_UNREADABLE;

    bool is_injected = kind == GO_INJECTED_CALL;
    enum step_result result = step_packed(go_frame_rule(size, !is_injected || operand, is_aarch64),
                                          &next, UINT64_MAX, read_word, memory);
    if (result != STEP_DONE)
        return result;
    next.interrupted = is_injected;
    if (is_injected && is_aarch64) {
        /* The handler pushed the link register, to make room for the pc. */
        if (!read_word(memory, next.sp, &next.lr))
            return STEP_UNREADABLE;
        next.sp += 16;
    }
    *frame = next;
    return STEP_DONE;
}
