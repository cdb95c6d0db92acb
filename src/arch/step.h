/* The packed step, from a frame to its caller. eBPF compiles this file too. */
#pragma once

#include "arch/rule.h"

struct frame {
    uint64_t pc, sp, fp;
    uint64_t lr;      /* the link register, where the CPU has one. Only live if interrupted. */
    bool interrupted; /* pc is the next instruction to run, not a return address */
};

/* A stack is kept as one word a frame: its pc, with the unspool_frame_flag bits on top. */
#define FRAME_FLAGS_SHIFT 62
#define FRAME_INTERRUPTED (1ULL << FRAME_FLAGS_SHIFT)
#define FRAME_INFERRED    (2ULL << FRAME_FLAGS_SHIFT)

static inline uint64_t frame_word_pc(uint64_t word)
{
    return word & (FRAME_INTERRUPTED - 1);
}

static inline uint64_t frame_word(const struct frame *frame)
{
    return frame_word_pc(frame->pc) | (frame->interrupted ? FRAME_INTERRUPTED : 0);
}

/* A call can be a function's last instruction, so look up the call, not what follows it. */
static inline uint64_t frame_lookup_pc(const struct frame *frame)
{
    return frame->interrupted ? frame->pc : frame->pc - 1;
}

static inline uint64_t frame_word_lookup_pc(uint64_t word)
{
    return frame_word_pc(word) - !(word & FRAME_INTERRUPTED);
}

enum step_result {
    STEP_DONE,
    STEP_OUTERMOST,
    STEP_UNREADABLE,
    STEP_NOT_PACKED, /* the rule alone does not lead to the caller */
    STEP_NO_CALLER,  /* a runtime can't tell, and the frame's instructions would mislead */
};

/* Reads a word of the target's size. */
typedef bool read_word_fn(void *memory, uint64_t address, uint64_t *word);

static inline __attribute__((always_inline)) enum step_result
step_out_of_signal(struct rule rule, struct frame *frame, read_word_fn *read_word, void *memory)
{
    /* AArch64 saves the link register just after fp. x86 has a word there too, and ignores it. */
    struct frame next = {.interrupted = true};
    if (!read_word(memory, frame->sp + rule.fp_offset, &next.fp) ||
        !read_word(memory, frame->sp + rule.fp_offset + 8, &next.lr) ||
        !read_word(memory, frame->sp + rule.cfa_offset, &next.sp) ||
        !read_word(memory, frame->sp + rule.ra_offset, &next.pc))
        return STEP_UNREADABLE;
    *frame = next;
    return STEP_DONE;
}

/* Moves `frame` to its caller, and leaves it as it was unless that returns STEP_DONE. `pc_mask`
 * strips a signature from a return address. It is for the caller to see that the walk ends. */
static inline __attribute__((always_inline)) enum step_result
step_packed(struct rule rule, struct frame *frame, uint64_t pc_mask, read_word_fn *read_word,
            void *memory)
{
    uint64_t cfa;
    if (rule.kind == RULE_SP)
        cfa = frame->sp + rule.cfa_offset;
    else if (rule.kind == RULE_FP)
        cfa = frame->fp + rule.cfa_offset;
    else if (rule.kind == RULE_PLT)
        cfa = frame->sp + (rule.ra_offset << (frame->pc % 16 >= rule.cfa_offset));
    else if (rule.kind == RULE_SIGNAL)
        return step_out_of_signal(rule, frame, read_word, memory);
    else
        return rule.kind == RULE_END ? STEP_OUTERMOST : STEP_NOT_PACKED;

    uint64_t pc = frame->lr, fp = frame->fp;
    if (!rule.ra_offset && !frame->interrupted)
        return STEP_NOT_PACKED;
    if ((rule.fp_offset && !read_word(memory, cfa - rule.fp_offset, &fp)) ||
        (rule.ra_offset && !read_word(memory, cfa - rule.ra_offset, &pc)))
        return STEP_UNREADABLE;
    *frame = (struct frame){.pc = pc & pc_mask, .sp = cfa, .fp = fp};
    return STEP_DONE;
}
