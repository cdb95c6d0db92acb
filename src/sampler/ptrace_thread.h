/* When the ptrace sampler stops a thread, and how many samples the stop is worth.
 *
 * 1. Each thread runs up a balance of the time that is being measured. Samples pay it off, so
 *    they follow the kernel's own accounting, however uneven the ticks are.
 * 2. CPU time is charged only to a stack that was running, never to where the thread slept next.
 * 3. A sleeping thread is stopped only if its pc and sp don't lead to a whole stack, and then once
 * a sleep. A stop starts some calls' timeouts afresh, so one each tick would never let them expire.
 * 4. What a thread leaves of its balance goes to a pool for its name, so each program gets its true
 *    share however short its runs are. Time that no stop caught, as in an exit, is "unsampled".
 */
#pragma once

#include "sampler/sampler.h"
#include "sampler/user_stack.h"
#include "target/page_cache.h"
#include "target/tracee.h"

/* What the threads of one recording share. */
struct ptrace_context {
    const struct sampler_setup *setup;
    GHashTable *faults; /* pid -> its page faults when its mappings were last read */
    GHashTable *fresh;  /* the pids whose mappings were checked for this tick's sleepers */
    GHashTable *pools;  /* thread name -> int64_t, in nanoseconds */
    /* A thread that has slept for long is looked at on one tick in every `dormant_stride`. */
    uint64_t ticks, dormant_stride;
    struct page_cache memory;
    uint64_t frames[USER_STACK_MAX_DEPTH], stack_pointers[USER_STACK_MAX_DEPTH];
};

struct ptrace_thread;

/* NULL if the thread is gone, or not ours. If it was just born, all of its CPU time counts. */
struct ptrace_thread *ptrace_thread_new(struct ptrace_context *context, pid_t tid, bool is_newborn);
void ptrace_thread_free(struct ptrace_thread *thread);

/* After an exec, the kernel's account of the thread's time is under `tid`. With 0 it has none,
 * and its balance is void: a tick may have read that of the thread that took its id. */
void ptrace_thread_move_account(struct ptrace_thread *thread, pid_t tid);

/* Looks at the thread, and asks it to stop if it is running and due a sample. Returns true if it is
 * asleep and due one. */
bool ptrace_thread_tick(struct ptrace_thread *thread, uint64_t now_ns);

/* For such a thread, once all have been looked at: samples it as it is, or asks it to stop. */
void ptrace_thread_visit_sleeper(struct ptrace_thread *thread);

/* Takes the sample that a tick asked for, if one did. */
void ptrace_thread_stopped(struct ptrace_thread *thread, const struct tracee_event *stop);
