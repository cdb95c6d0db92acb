/* A capture in progress, and its slow path: what it does with a frame that the cached loop can't
 * take. When finding or stepping fails, the capture's result says why it ended.
 */
#pragma once

#include "capture/self.h"
#include "capture/tables/engine.h"
#include "walk/walk.h"

struct capture {
    struct capture_request *request;
    struct capture_result result;

    /* The frame to store next. */
    struct frame frame;
    uint64_t inferred_flag;
    uint64_t saved_sp;     /* its sp, if its callee may be an interpreter's frame; else 0 */
    uint64_t fp_slot;      /* where frame.fp was read from; its own address if it was not */
    uint64_t readable_end; /* of the stack, from frame.sp up */

    /* The run of ordinary frames that leads up to it, and that can be remembered. */
    bool remembering;
    size_t run_start;

    struct passed_guards passed;

    /* Set up only when the walker is needed. */
    const void *ucontext;
    bool walker_ready;
    struct self self;
    struct walk walk;
};

static inline uint64_t current_word(const struct capture *capture)
{
    return frame_word(&capture->frame) | capture->inferred_flag;
}

/* What is known of the current frame's rule. */
struct finding {
    struct rule rule;
    bool inferred;
    bool lasting; /* it will hold at this pc for as long as `guard` does */
    uint16_t guard;
    uint64_t callers_saved_sp;
};

/* From a cache, or else from the walker, and then into a cache. */
bool usp_slow_path_find_rule(struct capture *capture, struct finding *finding);

/* Whether the walker accepts the caller that an inferred rule leads to. Moves nothing. */
bool usp_slow_path_accepts_caller(struct capture *capture, const struct finding *finding);

/* Stores the current frame and moves to its caller, whatever that takes. */
bool usp_slow_path_step(struct capture *capture, const struct finding *finding);
