/* Holds all the threads of a process still at once, for the length of one call. */
#pragma once

#include "target/tracee.h"

struct frozen_thread {
    pid_t tid;
    struct thread_status status; /* from before the stop */
    bool is_stopped;             /* if not, it sleeps in the kernel and can't be woken */
    struct tracee_event stop;
};

typedef void frozen_fn(void *context, const struct frozen_thread *threads, size_t count);

/* Calls `use` on a thread of its own, which is the tracer. `stopped_ns` gets the time from the
 * first request to stop until the last release.
 *
 * `sleepers` maps the ids of threads that were asleep to their tracee_turns() at the time. Those
 * that have not run by the moment when all others stand still are not touched. The rest are removed
 * from it, and stopped. */
bool tracee_freeze(pid_t pid, GHashTable *sleepers, frozen_fn *use, void *context,
                   uint64_t *stopped_ns, GError **error);
