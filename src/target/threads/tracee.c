/* The ptrace requests behind tracee.h. */
#include "target/threads/tracee.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/procfs.h"
#include "target/threads/tracee_call.h"

enum { PEEK = WEXITED | WNOHANG | WNOWAIT | __WALL, MOST_SEIZE_TRIES = 16, MOST_LISTINGS = 1000 };

static const char *field(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? found + strlen(label) : "";
}

static uint64_t signal_set(const char *text, const char *label)
{
    return strtoull(field(text, label), NULL, 16);
}

bool tracee_status(pid_t tid, struct thread_status *status)
{
    g_autofree char *text = procfs_read(tid, "status");
    if (!text)
        return false;
    *status = (struct thread_status){
        .state = *field(text, "\nState:\t"),
        .pid = atoi(field(text, "\nTgid:\t")),
        .parent = atoi(field(text, "\nPPid:\t")),
        .tracer = atoi(field(text, "\nTracerPid:\t")),
        .own_id = (pid_t)procfs_number(text, "\nNSpid:", tid),
        .threads = atoi(field(text, "\nThreads:\t")),
        .sleeps = strtoull(field(text, "\nvoluntary_ctxt_switches:\t"), NULL, 10),
        .preemptions = strtoull(field(text, "\nnonvoluntary_ctxt_switches:\t"), NULL, 10),
        .pending_signals = (signal_set(text, "\nSigPnd:") | signal_set(text, "\nShdPnd:")) &
                           ~signal_set(text, "\nSigBlk:"),
        .caught_signals = signal_set(text, "\nSigCgt:"),
        .ignored_signals = signal_set(text, "\nSigIgn:"),
    };
    text[strcspn(text, "\n")] = '\0';
    g_autofree char *name = g_strcompress(field(text, "Name:\t"));
    g_strlcpy(status->name, name, sizeof status->name);
    return true;
}

static char *explain_refusal(pid_t tid, const struct thread_status *status, int cause)
{
    struct thread_status tracer;
    if (status->tracer && tracee_status(status->tracer, &tracer))
        return g_strdup_printf("%s (pid %d) is tracing it already; end that first", tracer.name,
                               tracer.pid);
    if (cause != EPERM)
        return g_strdup_printf("ptrace failed: %s", g_strerror(cause));
    if (status->pid == getpid())
        return g_strdup("that is unspool itself");

    g_autofree char *maps = procfs_read(tid, "maps");
    if (!maps)
        return g_strdup(TRACEE_NOT_OURS);

    g_autofree char *scope = NULL;
    g_file_get_contents("/proc/sys/kernel/yama/ptrace_scope", &scope, NULL, NULL);
    if (scope && atoi(scope) > 0)
        return g_strdup_printf("kernel.yama.ptrace_scope is %d; %s", atoi(scope),
                               atoi(scope) < 3 ? "run as root, or set it to 0"
                                               : "that forbids ptrace until the next boot");
    return g_strdup("ptrace is not permitted; in a container, add --cap-add SYS_PTRACE");
}

bool tracee_may_seize(pid_t pid, GError **error)
{
    struct thread_status status;
    if (!tracee_status(pid, &status) || (status.state == 'Z' && status.threads <= 1)) {
        g_set_error(error, COMMAND_ERROR, ERROR_NOT_FOUND, "it has exited");
        return false;
    }
    pid_t tid = procfs_live_thread(pid);
    /* This file takes the same right as a seizure. Only a seccomp filter refuses the request. */
    g_autofree char *call = procfs_read(tid, "syscall");
    bool may_read = call || (errno != EPERM && errno != EACCES);
    /* In an exec, the thread may have ended, and then nothing can be told. */
    if (!tracee_status(tid, &status) || strchr("ZX", status.state))
        return true;
    if (may_read && !status.tracer && status.pid != getpid() &&
        ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) != 0 && errno == ESRCH)
        return true;
    g_autofree char *why = explain_refusal(tid, &status, EPERM);
    g_set_error_literal(error, COMMAND_ERROR, ERROR_DENIED, why);
    return false;
}

static pid_t seizing_pid;

/* An exec holds up PTRACE_SEIZE until the process's other threads are gone, and those that we trace
 * already stay until we reap them. This handles SIGCHLD during that one request, and so may
 * allocate. */
static void reap_ended(G_GNUC_UNUSED int signal)
{
    int cause = errno;
    g_autoptr(GArray) tids = procfs_tasks(seizing_pid);
    for (size_t i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        siginfo_t info = {0};
        if (tid != seizing_pid && waitid(P_PID, tid, &info, PEEK) == 0 && info.si_pid &&
            info.si_code != CLD_TRAPPED)
            tracee_reap(tid);
    }
    errno = cause;
}

/* Returns 0 or an errno. */
static int request_seize(pid_t tid)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    pthread_sigmask(SIG_UNBLOCK, &child, NULL);
    int cause = ptrace(PTRACE_SEIZE, tid, NULL, NULL) == 0 ? 0 : errno;
    pthread_sigmask(SIG_BLOCK, &child, NULL);
    return cause;
}

static void begin_seizing(pid_t pid)
{
    seizing_pid = pid;
    signal(SIGCHLD, reap_ended);
}

static void end_seizing(void)
{
    signal(SIGCHLD, SIG_DFL);
    raise(SIGCHLD); /* for any stop whose notice the handler took */
}

static bool seize_thread(pid_t tid, GError **error)
{
    struct thread_status status;
    for (int cause, tries = 1; (cause = request_seize(tid)) != 0; tries++) {
        if (cause == ESRCH || !tracee_status(tid, &status) || strchr("ZX", status.state))
            return false;
        /* An exec hands the first thread's id to another, which we may have seized. */
        if (status.tracer == gettid())
            break;
        /* An exec may have handed the id on, from a thread that was dying when we asked. */
        if (tries == MOST_SEIZE_TRIES) {
            g_autofree char *why = explain_refusal(tid, &status, cause);
            g_set_error_literal(error, COMMAND_ERROR, error_code_of(cause), why);
            return false;
        }
    }
    return true;
}

/* Whether a thread that we trace has stopped or ended. */
static bool has_event(void)
{
    siginfo_t info = {0};
    return waitid(P_ALL, 0, &info, PEEK) == 0 && info.si_pid;
}

bool tracee_seize_thread(pid_t pid, pid_t tid, GError **error)
{
    /* A stale notice would run the handler, which takes time for each thread. */
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigtimedwait(&child, NULL, &(struct timespec){0});
    begin_seizing(pid);
    if (has_event())
        raise(SIGCHLD);
    bool is_seized = seize_thread(tid, error);
    end_seizing();
    return is_seized;
}

/* Sets `is_complete` if the process has no thread but the known ones and perhaps a dead first. A
 * listing skips threads when others end, and one that ends may have started another. */
static bool seize_listed(pid_t pid, GHashTable *known, GArray *seized, bool *is_complete,
                         GError **error)
{
    g_autoptr(GArray) tids = procfs_tasks(pid);
    unsigned accounted = 0;
    for (size_t i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        bool is_known = g_hash_table_contains(known, GINT_TO_POINTER(tid));
        GError *refusal = NULL;
        if (!is_known && seize_thread(tid, &refusal))
            g_array_append_val(seized, tid);
        if (refusal) {
            g_propagate_error(error, refusal);
            return false;
        }
        accounted += is_known || tid == pid;
    }
    struct thread_status status;
    *is_complete = !tracee_status(pid, &status) || status.threads <= accounted;
    return true;
}

bool tracee_seize(pid_t pid, GHashTable *known, GArray *seized, GError **error)
{
    begin_seizing(pid);
    raise(SIGCHLD); /* for any end whose notice was taken before */
    bool permitted = true, is_complete = false;
    for (int i = 0; permitted && !is_complete && seized->len == 0 && i < MOST_LISTINGS; i++)
        permitted = seize_listed(pid, known, seized, &is_complete, error);
    end_seizing();
    if (permitted && seized->len == 0 && g_hash_table_size(known) == 0) {
        g_set_error(error, COMMAND_ERROR, ERROR_NOT_FOUND, "it has exited");
        return false;
    }
    return permitted;
}

void tracee_interrupt(pid_t tid)
{
    tracee_call_before_stop(tid);
    ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
}

static void classify_stop(struct tracee_event *event, int code)
{
    int signal = code & 0xff, cause = code >> 8;
    if (cause == 0) {
        event->kind = TRACEE_SIGNALLED;
        event->signal = signal;
    } else {
        event->kind = signal == SIGTRAP ? TRACEE_INTERRUPTED : TRACEE_JOB_STOPPED;
    }
    tracee_call_after_stop(event->tid);
}

bool tracee_poll(pid_t tid, struct tracee_event *event)
{
    siginfo_t info = {0};
    if (waitid(tid == TRACEE_ANY ? P_ALL : P_PID, tid, &info, PEEK) != 0 || info.si_pid == 0)
        return false;
    *event = (struct tracee_event){.kind = TRACEE_ENDED, .tid = info.si_pid};
    if (info.si_code == CLD_TRAPPED)
        classify_stop(event, info.si_status);
    return true;
}

int tracee_reap(pid_t tid)
{
    int status = 0;
    waitpid(tid, &status, WNOHANG | __WALL);
    return status;
}

/* The kernel drops an ignored signal when it is sent, unless the thread is traced. */
static bool is_ignored(pid_t tid, int signal)
{
    struct thread_status status;
    uint64_t bit = UINT64_C(1) << (signal - 1);
    bool by_default =
        signal == SIGCHLD || signal == SIGCONT || signal == SIGURG || signal == SIGWINCH;
    return tracee_status(tid, &status) &&
           ((status.ignored_signals & bit) || (by_default && !(status.caught_signals & bit)));
}

void tracee_release(const struct tracee_event *stop)
{
    tracee_call_before_resume(stop->tid, stop->kind == TRACEE_INTERRUPTED ||
                                             (stop->signal && is_ignored(stop->tid, stop->signal)));
    ptrace(PTRACE_DETACH, stop->tid, NULL, (intptr_t)stop->signal);
}
