/* Seizing, stopping and releasing the threads of another process, for dumps and for sampling.
 *
 * 1. No signal is ever sent, and a stop is only peeked at, so the kernel keeps the signal that
 *    caused it. If we die at any point, the threads run on and lose nothing.
 * 2. ptrace answers only the thread that seized, so one thread makes all of these calls.
 * 3. A thread can be killed at any time. A call on it then fails or does nothing, and its end is
 *    reported as an event, unless that is during tracee_seize().
 * 4. Every thread of ours keeps SIGCHLD blocked.
 * 5. A thread is seized for one stop and no longer. While it is traced, even a signal that it
 *    ignores wakes it, and each signal waits for us.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define TRACEE_NOT_OURS "it is another user's, or privileged; run as root, or with CAP_SYS_PTRACE"

/* What /proc/TID/status says. */
struct thread_status {
    char name[64];
    char state; /* as in ps: R, S, D, T, t, Z */
    pid_t pid, parent, tracer;
    pid_t own_id;                 /* its id in its own pid namespace */
    unsigned threads;             /* of its process */
    uint64_t sleeps, preemptions; /* how often it has left a CPU, for either reason */
    uint64_t pending_signals, caught_signals, ignored_signals; /* bit N - 1 for signal N */
};

/* False if the thread is gone. */
bool tracee_status(pid_t tid, struct thread_status *status);

/* Whether its threads could be seized, found without touching them. */
bool tracee_may_seize(pid_t pid, GError **error);

/* Seizes, without stopping it, a thread of `pid`. False, with no error, if it has ended. */
bool tracee_seize_thread(pid_t pid, pid_t tid, GError **error);

/* Likewise for those threads of `pid` that are not yet keys of `known` (as GINT_TO_POINTER).
 * Appends them to `seized`, an array of pid_t, even on failure. A thread can start meanwhile, so
 * call it until it appends none. */
bool tracee_seize(pid_t pid, GHashTable *known, GArray *seized, GError **error);

/* Asks for a stop. The thread's next event, of whatever kind, is the answer. */
void tracee_interrupt(pid_t tid);

enum tracee_event_kind {
    TRACEE_ENDED, /* for tracee_reap(); every other kind is a stop */
    TRACEE_INTERRUPTED,
    TRACEE_SIGNALLED,   /* about to take a signal */
    TRACEE_JOB_STOPPED, /* by SIGSTOP or its like, until SIGCONT */
};

struct tracee_event {
    enum tracee_event_kind kind;
    pid_t tid;
    int signal; /* for TRACEE_SIGNALLED */
};

enum { TRACEE_ANY = 0 };

/* Takes the event of thread `tid`, or of TRACEE_ANY, without waiting. Release a stopped
 * thread before you ask for its next. */
bool tracee_poll(pid_t tid, struct tracee_event *event);

/* Returns an ended thread's wait status. Its /proc files last until then. */
int tracee_reap(pid_t tid);

/* Lets a stopped thread do what it would have done without us. */
void tracee_release(const struct tracee_event *stop);
