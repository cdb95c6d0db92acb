/* The part of this thread's own stack that has been proved readable.
 *
 * A thread's own stack lives as long as the thread, so one proof lasts. Any other stack (a fiber's,
 * a signal handler's) may be freed at any time. Memory counts as the thread's own if it is readable
 * without a break up to the top of the stack, and not below where libc says that the stack starts.
 */
#pragma once

#include <stdbool.h>

#include "capture/thread_pool.h"

struct own_stack {
    uint64_t top;
    uint64_t proved; /* bytes below the top; less than 2 GiB */
    uint64_t floor;  /* nothing below this is the thread's own */
};

extern SIGNAL_SAFE_TLS struct own_stack usp_own_stack;

static inline bool own_stack_holds(uint64_t address)
{
    return usp_own_stack.top - 1 - address < usp_own_stack.proved;
}

/* Proves more of the stack if need be. False if `sp` is on another stack. */
bool usp_own_stack_reach(uint64_t sp);
