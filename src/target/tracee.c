/* The ptrace requests behind tracee.h. */
#include "target/tracee.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/procfs.h"

static const char *field(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? found + strlen(label) : "";
}

bool tracee_status(pid_t tid, struct thread_status *status)
{
    g_autofree char *text = procfs_read(tid, "status");
    if (!text)
        return false;
    *status = (struct thread_status){
        .state = *field(text, "\nState:\t"),
        .pid = atoi(field(text, "\nTgid:\t")),
        .tracer = atoi(field(text, "\nTracerPid:\t")),
        .sleeps = strtoull(field(text, "\nvoluntary_ctxt_switches:\t"), NULL, 10),
        .preemptions = strtoull(field(text, "\nnonvoluntary_ctxt_switches:\t"), NULL, 10),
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

static bool seize_thread(pid_t tid, unsigned options, GArray *seized, GError **error)
{
    if (ptrace(PTRACE_SEIZE, tid, NULL, (uintptr_t)options) != 0) {
        int cause = errno;
        struct thread_status status;
        if (cause == ESRCH || !tracee_status(tid, &status) || strchr("ZX", status.state))
            return true;
        /* With PTRACE_O_TRACECLONE, the thread that started it may have brought it along. */
        if (status.tracer != gettid()) {
            g_autofree char *why = explain_refusal(tid, &status, cause);
            g_set_error_literal(error, TARGET_ERROR, cause, why);
            return false;
        }
    }
    g_array_append_val(seized, tid);
    return true;
}

bool tracee_seize(pid_t pid, unsigned options, GHashTable *known, GArray *seized, GError **error)
{
    g_autoptr(GArray) tids = procfs_tasks(pid);
    for (size_t i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        if (!g_hash_table_contains(known, GINT_TO_POINTER(tid)) &&
            !seize_thread(tid, options, seized, error))
            return false;
    }
    if (seized->len == 0 && g_hash_table_size(known) == 0) {
        g_set_error(error, TARGET_ERROR, ESRCH, "it has exited");
        return false;
    }
    return true;
}

void tracee_interrupt(pid_t tid)
{
    ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
}

static void classify_stop(struct tracee_event *event, int code)
{
    int signal = code & 0xff, cause = code >> 8;
    if (cause == 0) {
        event->kind = TRACEE_SIGNALLED;
        event->signal = signal;
    } else if (cause == PTRACE_EVENT_STOP) {
        event->kind = signal == SIGTRAP ? TRACEE_INTERRUPTED : TRACEE_JOB_STOPPED;
    } else {
        /* A thread whose id an exec has changed answers no request until its stop is taken. */
        if (cause == PTRACE_EVENT_EXEC)
            waitid(P_PID, event->tid, &(siginfo_t){0}, WSTOPPED | WNOHANG | __WALL);
        unsigned long other = 0;
        ptrace(PTRACE_GETEVENTMSG, event->tid, NULL, &other);
        event->kind = cause == PTRACE_EVENT_EXEC ? TRACEE_EXECUTED : TRACEE_CLONED;
        event->other = (pid_t)other;
    }
}

bool tracee_poll(pid_t tid, struct tracee_event *event)
{
    siginfo_t info = {0};
    int flags = WEXITED | WNOHANG | WNOWAIT | __WALL;
    if (waitid(tid == TRACEE_ANY ? P_ALL : P_PID, tid, &info, flags) != 0 || info.si_pid == 0)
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

/* The kernel restarts most calls that a stop interrupts, but fails these with EINTR (signal(7)).
 * They have done nothing by then, so ask for a restart unless a handler runs. That takes the
 * call's first argument, which AArch64 has overwritten with the result. */
static void hide_interruption(const struct tracee_event *stop)
{
#ifdef __x86_64__
    enum { ERESTARTNOHAND = 514, CODE_SEGMENT_64 = 0x33 };
    static const unsigned calls[] = {
        SYS_epoll_wait,   SYS_epoll_pwait,    SYS_epoll_pwait2,    SYS_semop,   SYS_semtimedop,
        SYS_io_getevents, SYS_io_uring_enter, SYS_rt_sigtimedwait, SYS_accept,  SYS_accept4,
        SYS_read,         SYS_readv,          SYS_recvfrom,        SYS_recvmsg, SYS_recvmmsg,
        SYS_write,        SYS_writev,         SYS_sendto,          SYS_sendmsg, SYS_sendmmsg,
        SYS_connect,
    };
    struct user_regs_struct registers;
    if ((stop->kind != TRACEE_INTERRUPTED && stop->kind != TRACEE_SIGNALLED) ||
        ptrace(PTRACE_GETREGS, stop->tid, NULL, &registers) != 0 ||
        (int64_t)registers.rax != -EINTR || registers.cs != CODE_SEGMENT_64)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        if (registers.orig_rax == calls[i])
            ptrace(PTRACE_POKEUSER, stop->tid, offsetof(struct user, regs.rax),
                   (intptr_t)-ERESTARTNOHAND);
#else
    (void)stop;
#endif
}

void tracee_resume(const struct tracee_event *stop)
{
    hide_interruption(stop);
    ptrace(stop->kind == TRACEE_JOB_STOPPED ? PTRACE_LISTEN : PTRACE_CONT, stop->tid, NULL,
           (intptr_t)stop->signal);
}

void tracee_release(const struct tracee_event *stop)
{
    hide_interruption(stop);
    ptrace(PTRACE_DETACH, stop->tid, NULL, (intptr_t)stop->signal);
}
