/* The ptrace sampler, for where perf events are forbidden. It follows the target's threads and
 * children, and on each tick stops those that are due a sample, one at a time, for one walk.
 *
 * 1. Every stop is answered before drain() returns, so a target never waits for the next tick.
 * 2. Ticks are uneven, so that a program with a period of its own can't keep step with them.
 */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "sampler/ptrace_thread.h"
#include "target/tracee_call.h"

enum {
    FOLLOW_EVERYTHING =
        PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC,
    EVENTS_PER_DRAIN = 16, /* so that a storm of signals leaves time for ticks */
    DORMANT_LOOKS_PER_TICK = 256,
    SHORTEST_SLICE_NS = 100000,
    RELEASE_POLL_US = 500,
    RELEASE_PATIENCE_MS = 1000,
};

struct ptrace_sampler {
    struct sampler base;
    struct ptrace_context context;
    GHashTable *threads; /* tid -> struct ptrace_thread, or NULL once we are releasing */
    int timer, stops;
    sigset_t blocked; /* by us */
    bool has_started; /* false while the command is still our own code */
    bool is_releasing;
};

static struct ptrace_thread *follow(struct ptrace_sampler *sampler, pid_t tid, bool is_newborn)
{
    struct ptrace_thread *thread = g_hash_table_lookup(sampler->threads, GINT_TO_POINTER(tid));
    if (!thread && (thread = ptrace_thread_new(&sampler->context, tid, is_newborn)))
        g_hash_table_insert(sampler->threads, GINT_TO_POINTER(tid), thread);
    return thread;
}

static void forget(struct ptrace_sampler *sampler, pid_t tid)
{
    g_hash_table_remove(sampler->threads, GINT_TO_POINTER(tid));
}

static void on_end(struct ptrace_sampler *sampler, const struct tracee_event *event)
{
    const struct sampler_setup *setup = sampler->context.setup;
    forget(sampler, event->tid);
    int wait_status = tracee_reap(event->tid);
    if (setup->launch && event->tid == setup->launch->pid) {
        setup->launch->ended = true;
        setup->launch->wait_status = wait_status;
    }
    recorder_exit(setup->recorder, event->tid, monotonic_ns());
}

static void end_program(struct ptrace_sampler *sampler, pid_t tid, pid_t account)
{
    struct ptrace_thread *thread = g_hash_table_lookup(sampler->threads, GINT_TO_POINTER(tid));
    if (thread && account != tid)
        ptrace_thread_move_account(thread, account);
    forget(sampler, tid);
}

/* Whichever thread called exec now has the process's id. What no stop caught of its time went
 * mostly into the exec, so that is reported under the new program's name. */
static void on_exec(struct ptrace_sampler *sampler, const struct tracee_event *event)
{
    struct recorder *recorder = sampler->context.setup->recorder;
    struct thread_status status;
    if (tracee_status(event->tid, &status))
        recorder_exec(recorder, event->tid, status.name);
    end_program(sampler, event->other, sampler->has_started ? event->tid : 0);
    end_program(sampler, event->tid, 0);
    if (event->other != event->tid)
        recorder_exit(recorder, event->other, monotonic_ns());
    sampler->has_started = true;
}

static void on_event(struct ptrace_sampler *sampler, const struct tracee_event *event)
{
    if (event->kind == TRACEE_ENDED) {
        on_end(sampler, event);
        return;
    }
    if (event->kind == TRACEE_EXECUTED)
        on_exec(sampler, event);
    if (event->kind == TRACEE_CLONED && sampler->is_releasing)
        g_hash_table_insert(sampler->threads, GINT_TO_POINTER(event->other), NULL);
    else if (event->kind == TRACEE_CLONED)
        follow(sampler, event->other, true);

    if (sampler->is_releasing) {
        tracee_release(event);
        forget(sampler, event->tid);
        return;
    }
    /* A new thread's first stop can come before its parent's. */
    struct ptrace_thread *thread = follow(sampler, event->tid, event->kind != TRACEE_EXECUTED);
    if (thread)
        ptrace_thread_stopped(thread, event);
    tracee_resume(event);
}

static bool answer(struct ptrace_sampler *sampler, pid_t tid)
{
    struct tracee_event event;
    if (!tracee_poll(tid, &event))
        return false;
    on_event(sampler, &event);
    return true;
}

/* The kernel offers the newest thread's event first, so a storm would starve the others. */
static void answer_each(struct ptrace_sampler *sampler)
{
    g_autofree void **tids = g_hash_table_get_keys_as_array(sampler->threads, NULL);
    for (void **tid = tids; *tid; tid++)
        answer(sampler, GPOINTER_TO_INT(*tid));
}

/* Returns false if there were none. */
static bool answer_events(struct ptrace_sampler *sampler)
{
    struct signalfd_siginfo notices[2] = {0};
    if (read(sampler->stops, notices, sizeof notices) < 0 && !sampler->is_releasing)
        return false;
    /* Notices merge, so all threads must be asked. That is slow, so the one named goes first. */
    for (int count = answer(sampler, (pid_t)notices[0].ssi_pid); count < EVENTS_PER_DRAIN; count++)
        if (!answer(sampler, TRACEE_ANY))
            return count > 0;
    answer_each(sampler);
    raise(SIGCHLD);
    return true;
}

static void set_timer(struct ptrace_sampler *sampler)
{
    uint64_t delay_ns = sampler->context.setup->period_ns * g_random_double_range(0.75, 1.25);
    struct itimerspec once = {.it_value = {delay_ns / NS_PER_SECOND, delay_ns % NS_PER_SECOND}};
    timerfd_settime(sampler->timer, 0, &once, NULL);
}

static void tick(struct ptrace_sampler *sampler)
{
    uint64_t now_ns = monotonic_ns();
    sampler->context.ticks++;
    sampler->context.dormant_stride =
        1 + g_hash_table_size(sampler->threads) / DORMANT_LOOKS_PER_TICK;
    g_autoptr(GPtrArray) sleepers = g_ptr_array_new();
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, sampler->threads);
    for (void *thread; g_hash_table_iter_next(&threads, NULL, &thread);)
        if (ptrace_thread_tick(thread, now_ns))
            g_ptr_array_add(sleepers, thread);
    g_hash_table_remove_all(sampler->context.fresh);
    for (size_t i = 0; i < sleepers->len; i++)
        ptrace_thread_visit_sleeper(sleepers->pdata[i]);
}

static void drain(struct sampler *base)
{
    struct ptrace_sampler *sampler = (struct ptrace_sampler *)base;
    uint64_t expirations;
    if (read(sampler->timer, &expirations, sizeof expirations) > 0) {
        set_timer(sampler);
        if (sampler->has_started)
            tick(sampler);
    }
    answer_events(sampler);
}

/* A first thread that has exited stays as a zombie until the others do. Of a process that is not
 * the target, only we can then pass it on to its parent. */
static gboolean is_gone(void *key, G_GNUC_UNUSED void *thread, void *target)
{
    struct thread_status status;
    return !tracee_status(GPOINTER_TO_INT(key), &status) || status.tracer != gettid() ||
           (status.state == 'Z' && key == target);
}

/* A thread that can't be stopped can't be released either, until we exit. That comes soon, unless
 * we are to wait for the command, which might in turn be waiting for that thread. */
static void release_all(struct ptrace_sampler *sampler)
{
    const struct launch *launch = sampler->context.setup->launch;
    sampler->is_releasing = true;
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, sampler->threads);
    for (void *tid; g_hash_table_iter_next(&threads, &tid, NULL);) {
        g_hash_table_iter_replace(&threads, NULL);
        if (!tracee_call_is_fragile(GPOINTER_TO_INT(tid)))
            tracee_interrupt(GPOINTER_TO_INT(tid));
    }

    uint64_t deadline_ns = monotonic_ns() + RELEASE_PATIENCE_MS * NS_PER_MS;
    while (g_hash_table_size(sampler->threads)) {
        if (answer_events(sampler))
            continue;
        if (monotonic_ns() > deadline_ns && (!launch || launch->ended))
            break;
        g_hash_table_foreach_remove(sampler->threads, is_gone,
                                    GINT_TO_POINTER(sampler->context.setup->pid));
        g_usleep(RELEASE_POLL_US);
    }
}

/* From Linux 6.12, a short slice lets us take a busy CPU as soon as a tick is due. Otherwise a
 * process that runs for less than its own slice is never caught there. 0 is the usual slice. */
static void set_own_slice(uint64_t slice_ns)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } own = {0}; /* a struct sched_attr, which glibc declares only from 2.41 */
    if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) == 0 && own.policy == SCHED_OTHER) {
        own.runtime = slice_ns;
        syscall(SYS_sched_setattr, 0, &own, 0);
    }
}

static void finish(struct sampler *base)
{
    struct ptrace_sampler *sampler = (struct ptrace_sampler *)base;
    release_all(sampler);
    set_own_slice(0);
    g_hash_table_unref(sampler->threads);
    g_hash_table_unref(sampler->context.faults);
    g_hash_table_unref(sampler->context.fresh);
    g_hash_table_unref(sampler->context.pools);
    close(sampler->timer);
    close(sampler->stops);
    close(sampler->base.fd);
    pthread_sigmask(SIG_UNBLOCK, &sampler->blocked, NULL);
    g_free(sampler);
}

static bool watch(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool open_descriptors(struct ptrace_sampler *sampler, GError **error)
{
    sigemptyset(&sampler->blocked);
    sigaddset(&sampler->blocked, SIGCHLD);
    sampler->stops = signalfd(-1, &sampler->blocked, SFD_NONBLOCK | SFD_CLOEXEC);
    /* Ctrl-Z suspends a command along with us. Any other target would hang at its next stop. */
    if (!sampler->context.setup->launch)
        sigaddset(&sampler->blocked, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &sampler->blocked, NULL);

    sampler->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    sampler->base.fd = epoll_create1(EPOLL_CLOEXEC);
    if (watch(sampler->base.fd, sampler->timer) && watch(sampler->base.fd, sampler->stops))
        return true;
    g_set_error(error, SAMPLER_ERROR, SAMPLER_FAILED, "cannot start the ptrace sampler: %s",
                g_strerror(errno));
    return false;
}

static bool seize_all(struct ptrace_sampler *sampler, pid_t pid, GError **error)
{
    g_autoptr(GError) refusal = NULL;
    g_autoptr(GArray) seized = g_array_new(false, false, sizeof(pid_t));
    do {
        g_array_set_size(seized, 0);
        tracee_seize(pid, FOLLOW_EVERYTHING, sampler->threads, seized, &refusal);
        for (size_t i = 0; i < seized->len; i++)
            follow(sampler, g_array_index(seized, pid_t, i), false);
    } while (seized->len && !refusal);
    if (refusal)
        g_set_error_literal(error, SAMPLER_ERROR, SAMPLER_NOT_PERMITTED, refusal->message);
    return !refusal;
}

static struct sampler *start(const struct sampler_setup *setup, GError **error)
{
    if (!setup->pid) {
        g_set_error(error, SAMPLER_ERROR, SAMPLER_FAILED,
                    "ptrace can sample only a command or a process; name one with -p");
        return NULL;
    }
    struct ptrace_sampler *sampler = g_new0(struct ptrace_sampler, 1);
    sampler->base = (struct sampler){.drain = drain, .finish = finish};
    sampler->context.setup = setup;
    sampler->context.faults = g_hash_table_new(NULL, NULL);
    sampler->context.fresh = g_hash_table_new(NULL, NULL);
    sampler->context.pools = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    sampler->threads = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)ptrace_thread_free);
    sampler->has_started = !setup->launch;
    if (!open_descriptors(sampler, error) || !seize_all(sampler, setup->pid, error)) {
        finish(&sampler->base);
        return NULL;
    }
    set_own_slice(SHORTEST_SLICE_NS);
    set_timer(sampler);
    return &sampler->base;
}

const struct sampler_type ptrace_sampler = {
    .name = "ptrace", .default_frequency = 99, .start = start};
