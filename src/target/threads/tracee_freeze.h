/* Holds all the threads of a process still at once, for the length of one call. */
#pragma once

#include "target/threads/tracee.h"

struct frozen_thread {
    pid_t tid;
    struct thread_status status; /* from before the stop */
    bool is_stopped;             /* if not, it sleeps in the kernel and can't be woken */
    struct tracee_event stop;
};

struct freeze_user {
    /* Reads a thread without waking it. Returns its tracee_turns() at the time, or 0 if it has to
     * be stopped. With `is_last_look`, only one that a stop would harm should be read. */
    uint64_t (*read_sleeper)(void *context, pid_t tid, bool is_last_look);
    /* Gets the threads that were not read so. Runs in the tracer, which shares our memory and
     * descriptors but must start no thread. */
    void (*use)(void *context, const struct frozen_thread *threads, size_t count);
    void *context;
};

/* A thread that was read asleep, and has not run by the moment when all others stand still, is not
 * touched. `stopped_ns` gets the time from the first request to stop until the last release. */
bool tracee_freeze(pid_t pid, const struct freeze_user *user, uint64_t *stopped_ns, GError **error);
