/* The step over a frame of Erlang's JIT, once +JPperf has given it frame pointers.
 *
 * Each Erlang process has a stack of its own, whose outermost frame has a frame pointer of 0. C
 * runs on the thread's stack, but keeps the frame pointer, which so leads back to the Erlang stack.
 */
#pragma once

#include "runtimes/ranges.h"

RUNTIME_INLINE enum step_result erlang_step(struct runtime_walker *walker, struct rule rule,
                                            struct frame *frame)
{
    (void)rule;
    /* Only its instructions say whether an interrupted function has its frame. */
    if (frame->interrupted || !runtime_range_at(walker->process, frame->pc))
        return STEP_NOT_PACKED;
    if (!frame->fp)
        return STEP_OUTERMOST;
    struct frame caller = {.sp = frame->fp + 16};
    if (!runtime_read_stack(walker, frame->fp, &caller.fp) ||
        !runtime_read_stack(walker, frame->fp + 8, &caller.pc))
        return STEP_UNREADABLE;
    *frame = caller;
    return STEP_DONE;
}
