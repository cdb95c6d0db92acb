/* Puts a file's records in order of time.
 *
 * perf empties each CPU's ring in turn, and marks the end of each round. So once a round has ended,
 * no record can come that is older than the newest of the round before.
 */
#pragma once

#include "sources/perf_data/file.h"

/* Gives `take` each of the kernel's records, aligned, with the index of its event. */
void perf_order_records(struct perf_file *file, const struct perf_header *header,
                        void (*take)(void *context, size_t event, struct bytes record),
                        void *context);
