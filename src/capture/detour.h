/* A capture in progress, and what it does with a frame that the cached loop can't take. Private to
 * the engine. When finding or stepping fails, the capture's result says why it ended.
 */
#pragma once

#include "capture/engine.h"
#include "capture/self.h"
#include "walk/walk.h"

struct capture {
    struct capture_request *request;
    struct capture_result result;

    /* The frame to store next. */
    struct frame frame;
    uint64_t inferred_flag;
    uint64_t fp_slot;      /* where frame.fp was read from; its own address if it was not */
    uint64_t readable_end; /* of the stack, from frame.sp up */

    /* The run of ordinary frames that leads up to it, and that can be remembered. */
    bool remembering;
    struct fresh_span fresh;
    struct module_list modules; /* each seen to be loaded during this capture */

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
    bool lasting;    /* it will hold at this pc for as long as the listed modules are loaded */
    bool framed_jit; /* see usp_jit_keeps_frame_pointer */
};

/* From the cache, or else from the walker, and then into the cache. */
bool usp_detour_find_rule(struct capture *capture, struct finding *finding);

/* Whether the walker accepts the caller that an inferred rule leads to. Moves nothing. */
bool usp_detour_believes(struct capture *capture, struct rule inferred);

/* Stores the current frame and moves to its caller, whatever that takes, or past a run of JIT code.
 */
bool usp_detour_step(struct capture *capture, const struct finding *finding);
