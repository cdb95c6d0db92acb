/* When the ptrace sampler stops a thread, and how many samples the stop is worth.
 *
 * 1. Each thread runs up a balance of the time that is being measured. Samples pay it off, so
 *    they follow the kernel's own accounting, however uneven the ticks are.
 * 2. CPU time is charged only to a stack that was running, never to where the thread slept next.
 * 3. A sleeping thread is stopped at most once a sleep, and never for a CPU profile. A stop starts
 *    some calls' timeouts afresh, so one each tick would keep those from ever expiring.
 */
#pragma once

#include "sampler/sampler.h"
#include "target/page_cache.h"
#include "target/tracee.h"

/* What the threads of one recording share. */
struct ptrace_context {
    const struct sampler_setup *setup;
    GHashTable *faults;   /* pid -> its page faults when its mappings were last read */
    int64_t uncharged_ns; /* what ended threads have left, less than a period */
    /* A thread that has slept for long is looked at on one tick in every `dormant_stride`. */
    uint64_t ticks, dormant_stride;
    struct page_cache memory;
};

struct ptrace_thread;

/* NULL if the thread is gone, or not ours. */
struct ptrace_thread *ptrace_thread_new(struct ptrace_context *context, pid_t tid);

/* Time that was never charged counts as lost samples. */
void ptrace_thread_free(struct ptrace_thread *thread);

/* Looks at the thread, and either samples it as it is, or asks it to stop, or leaves it be. */
void ptrace_thread_tick(struct ptrace_thread *thread, uint64_t now_ns);

/* Takes the sample that a tick asked for, if one did. */
void ptrace_thread_stopped(struct ptrace_thread *thread, const struct tracee_event *stop);
