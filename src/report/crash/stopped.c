/* Holds the other threads still during a report. Left running, one could end the process first,
 * and so hide the crash, or unload a library whose frames are being named.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "report/crash.h"
#include "report/directory.h"

enum { MAX_PASSES = 4 };

static const struct stopped_thread *_Atomic stopped;

size_t usp_visit_other_threads(bool (*visit)(int tid))
{
    struct directory tasks;
    if (!usp_directory_open(&tasks, "/proc/self/task"))
        return 0;
    int self = own_tid();
    size_t count = 0;
    for (const char *name; (name = usp_directory_next(&tasks));) {
        long tid = strtol(name, NULL, 10);
        if (tid > 0 && tid != self && visit((int)tid))
            count++;
    }
    usp_directory_close(&tasks);
    return count;
}

static bool stop_thread(int tid)
{
    return QUIET_SYSCALL(SYS_tgkill, own_pid(), tid, STOP_SIGNAL) == 0;
}

size_t usp_stop_threads(void)
{
    /* A thread may start another just before its own turn comes. */
    size_t count = usp_visit_other_threads(stop_thread), before = 0;
    for (int pass = 1; pass < MAX_PASSES && count != before; pass++) {
        before = count;
        count = usp_visit_other_threads(stop_thread);
    }
    return count;
}

_Noreturn void usp_stay_stopped(struct stopped_thread *thread, unsigned ms, int number)
{
    change_signal_mask(SIG_SETMASK, UINT64_MAX);
    if (thread) {
        thread->next = stopped;
        while (!atomic_compare_exchange_weak(&stopped, &thread->next, thread))
            continue;
    }
    sleep_ms(ms);
    swap_kernel_action(number, &(struct kernel_action){0}, NULL);
    change_signal_mask(SIG_UNBLOCK, SIGNAL_BIT(number));
    QUIET_SYSCALL(SYS_tgkill, own_pid(), own_tid(), number);
    _exit(128 + number);
}

const struct stopped_thread *usp_stopped_threads(void)
{
    return stopped;
}

void usp_forget_stopped_threads(void)
{
    stopped = NULL;
}

void usp_thread_name(int tid, char name[THREAD_NAME_SIZE])
{
    if (tid == own_tid()) {
        QUIET_SYSCALL(SYS_prctl, PR_GET_NAME, (long)name);
        return;
    }
    char path[64] = "";
    struct writer out = writer_over(path, sizeof path - 1, -1);
    usp_put(&out, "/proc/self/task/%d/comm", tid);
    int fd = QUIET_SYSCALL(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    long size = QUIET_SYSCALL(SYS_read, fd, (long)name, THREAD_NAME_SIZE);
    if (size > 0)
        name[size - 1] = '\0';
    QUIET_SYSCALL(SYS_close, fd);
}
