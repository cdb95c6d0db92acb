/* Stops a whole process and lets it go.
 *
 * 1. ptrace can't release a thread that never stopped, but a tracer's exit releases everything.
 *    So the tracer lives no longer than the freeze.
 * 2. The tracer is a process, in a group of its own and with signals blocked. Whatever suspends or
 *    kills us, it goes on to mend the calls that it has interrupted, and to release the threads.
 */
#include "target/threads/tracee_freeze.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/clock.h"
#include "target/procfs.h"
#include "target/threads/tracee_state.h"

#define SLEEPER_PATIENCE_NS (20 * NS_PER_MS) /* enough for a read from a disk */
#define RUNNER_PATIENCE_NS  (2 * NS_PER_SECOND)

enum { MOST_LOOKS_AT_SLEEPERS = 4, TRACER_STACK_BYTES = 8 << 20 };

struct freeze {
    pid_t pid;
    const struct freeze_user *user;
    GError *error;
    GArray *threads;      /* struct frozen_thread */
    GHashTable *sleepers; /* tid -> its turns when it was read */
    GHashTable *known;    /* the ids of both */
    uint64_t start_ns, end_ns;
};

static struct frozen_thread *thread_at(const struct freeze *freeze, size_t index)
{
    return &g_array_index(freeze->threads, struct frozen_thread, index);
}

/* Returns false if there were none. */
static bool seize_new_threads(struct freeze *freeze)
{
    g_autoptr(GArray) seized = g_array_new(false, false, sizeof(pid_t));
    tracee_seize(freeze->pid, freeze->known, seized, &freeze->error);
    for (size_t i = 0; i < seized->len; i++) {
        struct frozen_thread thread = {.tid = g_array_index(seized, pid_t, i)};
        tracee_status(thread.tid, &thread.status);
        g_array_append_val(freeze->threads, thread);
        g_hash_table_add(freeze->known, GINT_TO_POINTER(thread.tid));
    }
    return seized->len > 0 && !freeze->error;
}

/* Whether the thread has stopped or ended. */
static bool has_answered(struct frozen_thread *thread)
{
    if (!thread->is_stopped && !tracee_poll(thread->tid, &thread->stop))
        return false;
    thread->is_stopped = thread->stop.kind != TRACEE_ENDED;
    if (!thread->is_stopped)
        tracee_reap(thread->tid);
    return true;
}

/* A thread that sleeps uninterruptibly, or in a frozen cgroup, may never stop. */
static bool may_yet_stop(pid_t tid, uint64_t waited_ns)
{
    struct thread_status status;
    return waited_ns < SLEEPER_PATIENCE_NS ||
           (waited_ns < RUNNER_PATIENCE_NS && tracee_status(tid, &status) &&
            (status.state == 'R' || status.state == 't'));
}

static void wait_for_stop(struct frozen_thread *thread, uint64_t asked_ns)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    while (!has_answered(thread) && may_yet_stop(thread->tid, monotonic_ns() - asked_ns))
        sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = NS_PER_MS});
}

/* A thread can start another until it has stopped, so this goes on until a listing adds none. */
static void stop_unknown_threads(struct freeze *freeze)
{
    for (size_t done = freeze->threads->len; seize_new_threads(freeze);
         done = freeze->threads->len) {
        uint64_t asked_ns = monotonic_ns();
        if (done == 0)
            freeze->start_ns = asked_ns;
        for (size_t i = done; i < freeze->threads->len; i++)
            tracee_interrupt(thread_at(freeze, i)->tid);
        for (size_t i = done; i < freeze->threads->len; i++)
            wait_for_stop(thread_at(freeze, i), asked_ns);
    }
}

static void read_sleeper(struct freeze *freeze, pid_t tid, bool is_last_look)
{
    void *key = GINT_TO_POINTER(tid);
    uint64_t turns = freeze->user->read_sleeper(freeze->user->context, tid, is_last_look);
    if (turns) {
        g_hash_table_insert(freeze->sleepers, key, GSIZE_TO_POINTER(turns));
        g_hash_table_add(freeze->known, key);
    } else {
        g_hash_table_remove(freeze->sleepers, key);
        g_hash_table_remove(freeze->known, key);
    }
}

/* Reads again the sleepers that have run, or at the last look every one. False if there were none.
 */
static bool reread_woken(struct freeze *freeze, bool is_last_look)
{
    bool has_found = false;
    g_autofree void **tids = g_hash_table_get_keys_as_array(freeze->sleepers, NULL);
    for (void **tid = tids; *tid; tid++) {
        if (is_last_look || tracee_turns(GPOINTER_TO_INT(*tid)) !=
                                GPOINTER_TO_SIZE(g_hash_table_lookup(freeze->sleepers, *tid))) {
            read_sleeper(freeze, GPOINTER_TO_INT(*tid), is_last_look);
            has_found = true;
        }
    }
    return has_found;
}

/* A sleeper that has run moves the moment on, so the rest need another look. Among very many, some
 * may wake each time. */
static void stop_all(struct freeze *freeze)
{
    g_autoptr(GArray) tids = procfs_tasks(freeze->pid);
    g_autoptr(GArray) awake = g_array_new(false, false, sizeof(pid_t));
    for (size_t i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        read_sleeper(freeze, tid, false);
        if (!g_hash_table_contains(freeze->sleepers, GINT_TO_POINTER(tid)))
            g_array_append_val(awake, tid);
    }
    /* One may have begun a wait while the others were read. */
    for (size_t i = 0; i < awake->len; i++)
        read_sleeper(freeze, g_array_index(awake, pid_t, i), true);
    unsigned looks = 0;
    do
        stop_unknown_threads(freeze);
    while (!freeze->error && ++looks <= MOST_LOOKS_AT_SLEEPERS &&
           reread_woken(freeze, looks == MOST_LOOKS_AT_SLEEPERS));
    /* One that we gave up on may have stopped while we waited for others. */
    for (size_t i = 0; i < freeze->threads->len; i++)
        has_answered(thread_at(freeze, i));
}

static int trace(void *argument)
{
    struct freeze *freeze = argument;
    setpgid(0, 0);
    stop_all(freeze);
    if (!freeze->error)
        freeze->user->use(freeze->user->context, thread_at(freeze, 0), freeze->threads->len);
    /* Those that will compete with us for a CPU go last. */
    for (int running = 0; running <= 1; running++)
        for (size_t i = 0; i < freeze->threads->len; i++) {
            const struct frozen_thread *thread = thread_at(freeze, i);
            if (thread->is_stopped && (thread->status.state == 'R') == running)
                tracee_release(&thread->stop);
        }
    freeze->end_ns = freeze->start_ns ? monotonic_ns() : 0;
    return 0;
}

/* We are suspended until it exits, so it may use this thread's TLS, and with that malloc. */
static void run_tracer(struct freeze *freeze)
{
    g_autofree char *stack = g_malloc(TRACER_STACK_BYTES);
    pid_t tracer =
        clone(trace, stack + TRACER_STACK_BYTES, CLONE_VM | CLONE_VFORK | CLONE_FILES, freeze);
    int status = 0;
    if (tracer < 0)
        g_set_error(&freeze->error, COMMAND_ERROR, error_code_of(errno),
                    "cannot start a process: %s", g_strerror(errno));
    /* It may have left our memory in any state. */
    else if (waitpid(tracer, &status, __WALL) == tracer && WIFSIGNALED(status))
        _exit(128 + WTERMSIG(status));
}

bool tracee_freeze(pid_t pid, const struct freeze_user *user, uint64_t *stopped_ns, GError **error)
{
    g_autoptr(GArray) threads = g_array_sized_new(false, false, sizeof(struct frozen_thread), 1);
    g_autoptr(GHashTable) sleepers = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    struct freeze freeze = {
        .pid = pid, .user = user, .threads = threads, .sleepers = sleepers, .known = known};
    sigset_t most, before;
    sigfillset(&most);
    sigdelset(&most, SIGBUS); /* a binary that shrinks is handled there */
    pthread_sigmask(SIG_BLOCK, &most, &before);
    run_tracer(&freeze);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    *stopped_ns = freeze.end_ns - freeze.start_ns;
    if (freeze.error)
        g_propagate_error(error, freeze.error);
    return !freeze.error;
}
