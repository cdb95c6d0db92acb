/* Finds a Python thread by its id, for when it can't be stopped and its libc gives no other way. */
#pragma once

#include "target/walk.h"

/* What python_walk_stopped() takes as the thread's pointer. 0 if Python does not know the thread.
 */
uint64_t python_thread_pointer(struct layout *layout, const struct memory *memory, pid_t tid);
