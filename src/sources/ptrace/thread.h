/* When the ptrace sampler takes a sample of a thread, and whether that needs a stop.
 *
 * 1. Each thread runs up a balance of the time that is being measured. Samples pay it off, so
 *    they follow the kernel's own accounting, however uneven the ticks are.
 * 2. CPU time is charged only to a stack that was running, never to where the thread slept next.
 * 3. A sleeping thread is read as it lies. It is stopped only if that gives no whole stack, once a
 *    sleep, and never in a call that a stop would harm.
 */
#pragma once

#include "sources/ptrace/ledger.h"
#include "sources/ptrace/stack.h"
#include "target/threads/tracee.h"

/* What the threads of one recording share. */
struct ptrace_context {
    const struct sampler_setup *setup;
    struct ptrace_ledger ledger;
    struct ptrace_stacks stacks;
    GHashTable *asked; /* the ids of the threads that are seized */
    GHashTable *fresh; /* the pids whose mappings were checked for this tick's sleepers */
    bool has_schedules;
    uint64_t start_ns, update_ns; /* the first tick, and the last search for new threads */
    /* A thread that has slept for long is looked at on one tick in every `dormant_stride`. */
    uint64_t ticks, dormant_stride;
};

void ptrace_context_init(struct ptrace_context *context, const struct sampler_setup *setup);
void ptrace_context_clear(struct ptrace_context *context);

struct ptrace_thread;

/* NULL if the thread is gone. If it is newborn, all of its CPU time counts. */
struct ptrace_thread *ptrace_thread_new(struct ptrace_context *context, pid_t tid, bool is_newborn);
void ptrace_thread_free(struct ptrace_thread *thread);

enum ptrace_look { LOOK_AT_YOUNG, LOOK_AT_ACTIVE, LOOK_AT_ALL };
enum ptrace_verdict { THREAD_NOT_DUE, THREAD_DUE, THREAD_GONE };

/* Brings its balance up to date. */
enum ptrace_verdict ptrace_thread_tick(struct ptrace_thread *thread, enum ptrace_look look,
                                       uint64_t now_ns);

/* For a thread that is due a sample. Returns false if that takes a stop. */
bool ptrace_thread_sample_in_place(struct ptrace_thread *thread);
void ptrace_thread_ask_to_stop(struct ptrace_thread *thread);

/* Takes the sample that was asked for, or the last account of a thread that has ended. */
void ptrace_thread_answered(struct ptrace_thread *thread, const struct tracee_event *event);
