/* Comparing the remembered stack with the live one. Inline, as this is most of a warm capture.
 *
 * Frames are compared innermost first, and the first difference ends it. So no slot is read that a
 * walk would not read: a stale one may lie in a page that the program has since protected. Yet no
 * load depends on the data of another frame's, which is why this beats a chain of frame pointers.
 */
#pragma once

#include "capture/tables/guard.h"
#include "capture/tables/remembered.h"

/* The live stack, where it meets a remembered frame. */
struct join {
    size_t index;
    uint64_t fp;
    int32_t fp_slot; /* where that was read from */
};

struct recall {
    struct join join;
    int32_t join_sp;
    uint64_t top, word_mask;
    struct passed_guards *passed;
};

static inline __attribute__((always_inline)) bool fp_is_live(struct remembered_frame *frame,
                                                             const struct recall *recall)
{
    if (__builtin_expect(frame->fp_slot >= recall->join_sp, 1))
        return memory_peek_word(recall->top + frame->fp_slot) == recall->top + frame->fp;
    /* The callee that saved it is gone. */
    frame->fp_slot = recall->join.fp_slot;
    return recall->join.fp == recall->top + frame->fp;
}

/* `live` is the return address in the frame's slot. */
static inline __attribute__((always_inline)) bool recall_frame(struct remembered_frame *frame,
                                                               uint64_t live,
                                                               const struct recall *recall,
                                                               any_word *out)
{
    if (__builtin_expect(live != frame->word, 0)) {
        uint64_t bits = live ^ frame->word;
        if (__builtin_expect(bits == REMEMBERED_USES_FP, 1)) {
            if (!fp_is_live(frame, recall))
                return false;
        } else {
            if (live != (frame->word & REMEMBERED_PC_MASK) ||
                (bits & REMEMBERED_GUARDED &&
                 !guard_holds(recall->passed, frame->guard, live - 1)) ||
                (bits & REMEMBERED_USES_FP && !fp_is_live(frame, recall)))
                return false;
            live |= bits & ~REMEMBERED_BITS & recall->word_mask;
        }
    }
    *out = live;
    return true;
}

static inline uint64_t live_return_address(const struct remembered_frame *frame, uint64_t top)
{
    return memory_peek_word(top + remembered_return_slot(frame)) & native_pc_mask();
}

/* Compares the frames from the join outwards, and stores up to `room` frame words, masked. Returns
 * how many frames there are, up to `room` + 1. On a difference, returns 0. Either way, forgets the
 * frames that are now known to be gone. */
static inline __attribute__((always_inline)) size_t
remembered_recall(struct remembered *remembered, struct join join, struct passed_guards *passed,
                  any_word *frames, size_t room, uint64_t word_mask)
{
    struct remembered_frame *frame = &remembered->kept[join.index];
    const struct recall recall = {join, frame->sp, usp_own_stack.top, word_mask, passed};
    size_t count = REMEMBERED_FRAMES - join.index, stored = count < room ? count : room;
    if (__builtin_expect((count <= room && !remembered->whole) || !room, 0)) {
        remembered_forget(remembered);
        return 0;
    }
    if (!recall_frame(frame, frame->word & REMEMBERED_PC_MASK, &recall, frames))
        goto differs;
#pragma GCC unroll 4
    for (size_t i = 1; i < stored; i++) {
        frame++;
        if (!recall_frame(frame, live_return_address(frame, recall.top), &recall, &frames[i]))
            goto differs;
    }
    /* The frame that does not fit shows that the stack goes on. */
    if (__builtin_expect(count > room, 0)) {
        any_word unused;
        frame++;
        if (!recall_frame(frame, live_return_address(frame, recall.top), &recall, &unused))
            goto differs;
        count = room + 1;
    }
    remembered->first = join.index;
    return count;

differs:
    remembered->first = frame + 1 - remembered->kept;
    return 0;
}
