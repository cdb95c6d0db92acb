/* What an event needs of the running trace when its thread's buffer can't take it. */
#pragma once

#include "trace/buffer.h"

/* Writes out the calling thread's buffer if `full` or due, and makes it ready for an event at
 * `now`. Makes the buffer if `*buffer` is NULL. False if no trace is running, or the event must be
 * dropped. Async-signal-safe, and keeps errno. */
bool usp_trace_renew(struct trace_buffer **buffer, uint64_t now, bool full);

void usp_trace_count_drop(void);
