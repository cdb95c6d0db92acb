/* Reads a thread that is off the CPU, without waking it.
 *
 * The kernel shows only the pc and sp of such a thread. The frame pointer and the thread pointer
 * are worked out, and left unknown unless there is proof of them.
 */
#pragma once

#include "target/threads/tracee_state.h"
#include "target/walk.h"

/* Fills in `state`, and `stack` as layout_walk() does; it must have stack pointers. False if the
 * thread is running. The result holds only if tracee_turns() is the same before and after. */
bool asleep_walk(pid_t tid, const struct layout *layout, const struct memory *memory,
                 struct thread_state *state, struct walked_stack *stack, size_t capacity);

/* The thread's pointer on x86-64. Elsewhere, an address at most a page above its pthread_t. 0 if
 * unknown. */
uint64_t asleep_thread_pointer(pid_t tid);
