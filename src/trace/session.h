/* What an event needs of the running trace when its thread's buffer can't take it. */
#pragma once

#include "capture/stack_table.h"
#include "trace/buffer.h"

/* By stack id: whether events may refer to it. Mapped when the first trace starts, and for good. */
extern _Atomic bool *usp_trace_has_stack;

/* Writes out the calling thread's buffer if `full`, and makes it ready for an event at `now` with
 * `stack`. Makes the buffer if `*buffer` is NULL. False if no trace is running, or the event must
 * be dropped. Async-signal-safe, and keeps errno. */
bool usp_trace_renew(struct trace_buffer **buffer, uint64_t now, uint32_t stack, bool full);

void usp_trace_count_drop(void);
