/* Writes a trace file: blocks of events, each after the stacks and modules that it needs.
 * All is async-signal-safe. One thread at a time may use a file, with its signals blocked.
 */
#pragma once

#include "trace/buffer.h"

struct trace_file;

/* Makes or empties the file, and writes its header. NULL, with errno, if that fails. */
struct trace_file *usp_trace_file_open(const char *path, int flags,
                                       const struct trace_header *header);

/* These return 0, or the errno of the first write that failed. Nothing is written after that. */
int usp_trace_file_add(struct trace_file *file, const struct block_view *block);
int usp_trace_file_close(struct trace_file *file, const struct trace_status *status);

/* Lets go of the file without a write, as a forked child must. */
void usp_trace_file_abandon(struct trace_file *file);
