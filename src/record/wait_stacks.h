/* Takes out of a wait's stack, once it has names, what depends on how it was sampled. */
#pragma once

#include "profile/profile.h"

/* Returns the stack without the scheduler's and the tracer's own frames at its leaves, so that one
 * kind of wait has one leaf. A waker that is an interrupt loses the thread that it interrupted. */
uint32_t wait_stack_tidy(struct profile *profile, uint32_t stack);
