/* The records of a perf.data file or pipe, in the order in which they were written.
 *
 * 1. Every read is checked. Compressed records come out expanded, and a pipe's header is taken in.
 * 2. Memory does not grow with the file.
 */
#pragma once

#include "sources/perf_data/header.h"

enum { PERF_MAGIC_SIZE = 8, PERF_RECORD_FINISHED_ROUND = 68 };

bool perf_file_recognize(struct bytes start);

/* The magic number has been read from `fd` already. `header` must outlive the file. */
struct perf_file *perf_file_open(int fd, struct bytes magic, struct perf_header *header,
                                 GError **error);
void perf_file_close(struct perf_file *file);

/* False at the end. A record is valid until the next call, unless perf_file_keeps() it. */
bool perf_file_next(struct perf_file *file, struct bytes *record);

/* Whether the record is aligned, and valid until the file is closed. */
bool perf_file_keeps(const struct perf_file *file, struct bytes record);

/* After the last record: whether there should have been more. */
bool perf_file_is_cut(const struct perf_file *file);
