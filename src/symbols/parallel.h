/* Independent jobs, spread over threads that last only as long as the call. */
#pragma once

#include <stddef.h>

enum { MAX_WORKERS = 8 };

/* No two jobs with the same `worker` run at once. Worker 0 is the calling thread. */
typedef void parallel_job_fn(void *context, size_t job, unsigned worker);

/* Starts jobs 0 to `count` - 1 in order, on at most `workers` threads, and waits for them. */
void usp_parallel(size_t count, size_t workers, parallel_job_fn *run, void *context);
