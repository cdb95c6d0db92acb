/* The bounds of this thread's own stack, as far as it has been probed and found readable.
 *
 * A thread's own stack lives as long as the thread, so each page is probed once. Any other stack (a
 * fiber's, a signal handler's) may be freed at any time. Memory counts as the thread's own if it is
 * readable without a break up to the top of the stack, and not below where libc says that it
 * starts.
 */
#pragma once

#include <stdbool.h>

#include "capture/thread_pool.h"

struct own_stack {
    uint64_t top;
    uint64_t probed; /* bytes below the top; less than 2 GiB */
    uint64_t floor;  /* nothing below this is the thread's own */
};

extern SIGNAL_SAFE_TLS struct own_stack usp_own_stack;

static inline bool own_stack_holds(uint64_t address)
{
    return usp_own_stack.top - 1 - address < usp_own_stack.probed;
}

/* Has every page probed again, in case the program has protected one, until the result is given
 * to own_stack_resume. A signal handler that captures meanwhile is only slower. */
static inline struct own_stack own_stack_suspend(void)
{
    struct own_stack saved = usp_own_stack;
    usp_own_stack.top = saved.top ? saved.top : 1; /* or it would be looked for, with the floor */
    atomic_signal_fence(memory_order_seq_cst);
    usp_own_stack.floor = UINT64_MAX;
    atomic_signal_fence(memory_order_seq_cst);
    usp_own_stack.probed = 0;
    return saved;
}

static inline void own_stack_resume(struct own_stack saved)
{
    usp_own_stack.floor = saved.floor;
    atomic_signal_fence(memory_order_seq_cst);
    usp_own_stack.top = saved.top;
    atomic_signal_fence(memory_order_seq_cst);
    usp_own_stack.probed = saved.probed;
}

/* Probes more of the stack if need be. False if `sp` is on another stack. */
bool usp_own_stack_reach(uint64_t sp);
