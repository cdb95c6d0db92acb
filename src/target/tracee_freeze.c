/* Stops a whole process and lets it go.
 *
 * 1. ptrace can't release a thread that never stopped, but a tracer's exit releases everything.
 *    So the tracer is a thread that lives no longer than the freeze.
 * 2. Our signals wait meanwhile: Ctrl-Z must not leave the process frozen.
 */
#include "target/tracee_freeze.h"

#include <signal.h>

#include "target/clock.h"
#include "target/tracee_state.h"

#define SLEEPER_PATIENCE_NS (20 * NS_PER_MS) /* enough for a read from a disk */
#define RUNNER_PATIENCE_NS  (2 * NS_PER_SECOND)

enum { MOST_LOOKS_AT_SLEEPERS = 4 };

struct freeze {
    pid_t pid;
    frozen_fn *use;
    void *context;
    GError *error;
    GArray *threads; /* struct frozen_thread */
    GHashTable *sleepers;
    GHashTable *known; /* the ids of both */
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
    tracee_seize(freeze->pid, 0, freeze->known, seized, &freeze->error);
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

/* Forgets the sleepers that have run, or with `all` every one. Returns false if there were none. */
static bool forget_woken(struct freeze *freeze, bool all)
{
    unsigned before = g_hash_table_size(freeze->sleepers);
    GHashTableIter sleepers;
    g_hash_table_iter_init(&sleepers, freeze->sleepers);
    for (void *tid, *turns; g_hash_table_iter_next(&sleepers, &tid, &turns);) {
        if (all || tracee_turns(GPOINTER_TO_INT(tid)) != GPOINTER_TO_SIZE(turns)) {
            g_hash_table_remove(freeze->known, tid);
            g_hash_table_iter_remove(&sleepers);
        }
    }
    return g_hash_table_size(freeze->sleepers) < before;
}

/* A sleeper that has run must be stopped, which moves the moment on, so the rest need another look.
 * Among very many, some may wake each time. */
static void stop_all(struct freeze *freeze)
{
    unsigned looks = 0;
    do
        stop_unknown_threads(freeze);
    while (!freeze->error && forget_woken(freeze, ++looks > MOST_LOOKS_AT_SLEEPERS));
    /* One that we gave up on may have stopped while we waited for others. */
    for (size_t i = 0; i < freeze->threads->len; i++)
        has_answered(thread_at(freeze, i));
}

static void *trace(void *argument)
{
    struct freeze *freeze = argument;
    stop_all(freeze);
    if (!freeze->error)
        freeze->use(freeze->context, thread_at(freeze, 0), freeze->threads->len);
    /* Those that will compete with us for a CPU go last. */
    for (int running = 0; running <= 1; running++)
        for (size_t i = 0; i < freeze->threads->len; i++) {
            const struct frozen_thread *thread = thread_at(freeze, i);
            if (thread->is_stopped && (thread->status.state == 'R') == running)
                tracee_release(&thread->stop);
        }
    freeze->end_ns = freeze->start_ns ? monotonic_ns() : 0;
    return NULL;
}

bool tracee_freeze(pid_t pid, GHashTable *sleepers, frozen_fn *use, void *context,
                   uint64_t *stopped_ns, GError **error)
{
    g_autoptr(GArray) threads = g_array_new(false, false, sizeof(struct frozen_thread));
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    struct freeze freeze = {.pid = pid,
                            .use = use,
                            .context = context,
                            .threads = threads,
                            .sleepers = sleepers,
                            .known = known};
    GHashTableIter each;
    g_hash_table_iter_init(&each, sleepers);
    for (void *tid; g_hash_table_iter_next(&each, &tid, NULL);)
        g_hash_table_add(known, tid);

    sigset_t most, before;
    sigfillset(&most);
    sigdelset(&most, SIGBUS); /* a binary that shrinks is handled there */
    pthread_sigmask(SIG_BLOCK, &most, &before);
    g_thread_join(g_thread_new("tracer", trace, &freeze));
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    *stopped_ns = freeze.end_ns - freeze.start_ns;
    if (freeze.error)
        g_propagate_error(error, freeze.error);
    return !freeze.error;
}
