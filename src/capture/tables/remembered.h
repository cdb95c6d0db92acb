/* The remembered stack: each thread keeps the frames of its last walk, so that the next walk can
 * stop at the first frame that they share, and only compare the rest.
 *
 * 1. What is remembered never goes stale, because it is conditional: from this pc and sp, if these
 *    words are still in these slots and these guards hold, a walk gives these frames.
 * 2. The words are all that such a walk would depend on: each return address, and each fp that a
 *    CFA was computed from.
 * 3. Every slot is on the thread's own stack, and is kept as an offset from its top.
 * 4. One capture holds this at a time. One that interrupts it does without.
 */
#pragma once

#include <unspool/base.h>

#include "arch/native.h"
#include "arch/step.h"
#include "capture/memory.h"
#include "capture/own_stack.h"

enum {
    REMEMBERED_FRAMES = 256, /* the outermost ones. A byte indexes them. */
    FRESH_FRAMES = 128,      /* the most that one walk adds */
    SP_HASH_SIZE = 512,
    FP_IN_REGISTER = INT32_MIN, /* as a slot */
};

/* These lie beside a frame word's flags, so that one comparison clears a frame with none. */
#define REMEMBERED_USES_FP (FRAME_INTERRUPTED >> 1)
#define REMEMBERED_GUARDED (FRAME_INTERRUPTED >> 2)
#define REMEMBERED_BITS    (REMEMBERED_USES_FP | REMEMBERED_GUARDED)
#define REMEMBERED_PC_MASK (REMEMBERED_GUARDED - 1)

struct remembered_frame {
    uint64_t word;
    int32_t sp;
    int32_t fp, fp_slot; /* if it uses fp: its value, and where a callee saved it */
    uint16_t guard;      /* if it is guarded */
    uint16_t ra_offset;  /* of its rule, unless the CPU fixes that */
};

/* Where a frame's pc was read from. Not for the first. */
static inline int64_t remembered_return_slot(const struct remembered_frame *frame)
{
    return (int64_t)frame->sp - (NATIVE_RA_OFFSET ? NATIVE_RA_OFFSET : frame[-1].ra_offset);
}

struct remembered {
    bool held;
    bool whole;        /* the last frame is the outermost */
    uint32_t first;    /* `kept` is filled from its end, innermost first */
    uint32_t first_id; /* `ids` are good from here or `first`, whichever is later */
    uint32_t frame_by_sp[SP_HASH_SIZE]; /* a guess: | low bits of the pc:24 | index:8 | */
    struct remembered_frame kept[REMEMBERED_FRAMES];
    struct remembered_frame fresh[FRESH_FRAMES]; /* a ring of those that the present walk found */

    /* For backtrace.c, which tries known stacks first while they have credit. */
    uint32_t known_credit, walks;

    /* For stack ids. */
    uint32_t ids[REMEMBERED_FRAMES]; /* of the stack from each kept frame outwards */
    uint64_t words[REMEMBERED_FRAMES];
    void *deep_words; /* once a stack has needed more room */
};

extern SIGNAL_SAFE_TLS struct remembered *usp_remembered;

struct remembered *usp_remembered_create(void);

/* NULL if this interrupts another capture, or memory ran out. */
static inline struct remembered *remembered_hold(void)
{
    struct remembered *remembered = usp_remembered;
    if (__builtin_expect(!remembered, 0))
        remembered = usp_remembered_create();
    if (!remembered || remembered->held)
        return NULL;
    remembered->held = true;
    atomic_signal_fence(memory_order_seq_cst);
    return remembered;
}

static inline void remembered_release(struct remembered *remembered)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (remembered)
        remembered->held = false;
}

static inline unsigned remembered_sp_hash(int32_t sp)
{
    return (uint32_t)sp / 16 % SP_HASH_SIZE;
}

static inline bool remembered_frame_is(const struct remembered_frame *frame, uint64_t word,
                                       int64_t sp)
{
    return !(((frame->word & ~REMEMBERED_BITS) ^ word) | (frame->sp ^ sp));
}

/* Whether this very frame is remembered, and at which index. */
static inline bool remembered_find(const struct remembered *remembered, uint64_t word, int64_t sp,
                                   size_t *index)
{
    uint32_t guess = remembered->frame_by_sp[remembered_sp_hash((int32_t)sp)] ^ (uint32_t)word << 8;
    *index = guess;
    return __builtin_expect(guess < REMEMBERED_FRAMES, 0) && guess >= remembered->first &&
           remembered_frame_is(&remembered->kept[guess], word, sp);
}

static inline void remembered_forget(struct remembered *remembered)
{
    remembered->first = remembered->first_id = REMEMBERED_FRAMES;
}

/* Says where the fp of the first kept frame now comes from, for the frame that uses it. */
static inline void remembered_set_fp_slot(struct remembered *remembered, int32_t slot)
{
    struct remembered_frame *first = &remembered->kept[remembered->first], *user = first;
    while (user < &remembered->kept[REMEMBERED_FRAMES - 1] && !(user->word & REMEMBERED_USES_FP))
        user++;
    if (user->fp_slot < first->sp)
        user->fp_slot = slot;
}

/* Puts the `count` fresh frames that precede `end` before the kept ones, whose first must be the
 * caller of the last of them. */
static inline void remembered_prepend(struct remembered *remembered, size_t count, size_t end)
{
    size_t first = remembered->first;
    count = count < FRESH_FRAMES ? count : FRESH_FRAMES;
    count = count < first ? count : first;
    remembered->first_id = remembered->first_id > first ? remembered->first_id : first;
    remembered->first = first - count;
    for (; count; count--) {
        const struct remembered_frame *fresh = &remembered->fresh[--end % FRESH_FRAMES];
        struct remembered_frame *kept = &remembered->kept[--first];
        /* Field by field: a wide load of what was just stored in pieces stalls the CPU. */
        int32_t sp = *(const volatile int32_t *)&fresh->sp;
        uint64_t word = fresh->word;
        kept->word = word;
        kept->sp = sp;
        if (!NATIVE_RA_OFFSET || word & REMEMBERED_BITS)
            *kept = *fresh;
        remembered->frame_by_sp[remembered_sp_hash(sp)] = (uint32_t)word << 8 | first;
    }
}
