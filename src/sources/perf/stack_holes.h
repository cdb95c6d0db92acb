/* The kernel's copy of a stack stops at a page that was never touched, as one inside a large frame
 * may be. Reading such a page from outside maps the shared zero page, which costs the process no
 * memory, and later copies go through.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Starts as zeros. */
struct stack_holes {
    uint64_t next_try_ns[64]; /* by a hash of the thread id */
};

/* For a sample at `time_ns` whose copy ended early, at `copy_end`. Fills the holes around that
 * address. Pages that are swapped out or belong to a file are left alone. */
void stack_holes_fill(struct stack_holes *holes, pid_t tid, uint64_t time_ns, uint64_t copy_end);
