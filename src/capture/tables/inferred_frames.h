/* A cache of what the walker has found of frames with no CFI, other than their rules. Shared by all
 * threads; an entry is one atomic word, and losing one costs only time.
 */
#pragma once

#include "arch/step.h"

/* How a frame of generated code keeps a frame pointer. */
enum framing {
    FRAMING_UNKNOWN,
    FRAMING_FIXED,    /* at a constant distance from sp */
    FRAMING_VARIABLE, /* at any, so it may be an interpreter's, which saves its caller's sp */
};

/* Generated code may be replaced, so the frame's size must match as well as its return address.
 * The answer needs GUARD_GENERATED. */
enum framing usp_framing_of(const struct frame *frame);
void usp_framing_note(const struct frame *frame, enum framing framing);

/* Return addresses in modules that the walker has accepted as the end of an inferred step, by their
 * keys in the rule cache. */
bool usp_follows_call_noted(uint64_t key);
void usp_follows_call_note(uint64_t key);
