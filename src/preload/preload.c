/* The library that `unspool run` preloads, and that a program may link in. It installs the crash
 * handler, and steps in wherever the program would leave a crash unreported: when it sets a
 * handler, starts a thread or blocks every signal. The program sees its own actions, never ours.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <threads.h>

#include "report/crash.h"

#define INTERPOSED __attribute__((visibility("default")))

/* libc's functions. */
static struct {
    __typeof__(sigaction) *sigaction;
    __typeof__(signal) *signal, *sysv_signal;
    __typeof__(sigprocmask) *sigprocmask, *pthread_sigmask;
    __typeof__(pthread_create) *pthread_create;
    __typeof__(thrd_create) *thrd_create;
} next;

static bool has_next, is_installed;

/* Defined where a sanitizer follows the program's threads. */
extern void sanitizer_pthread_create(void) __asm__("__interceptor_pthread_create")
    __attribute__((weak));

#define FIND_NEXT(name) (next.name = (__typeof__(next.name))dlsym(RTLD_NEXT, #name))

/* Another library's constructor may call into this one first, so each entry starts here. */
static void find_next(void)
{
    if (has_next)
        return;
    FIND_NEXT(sigaction);
    FIND_NEXT(signal);
    FIND_NEXT(sysv_signal);
    FIND_NEXT(sigprocmask);
    FIND_NEXT(pthread_sigmask);
    FIND_NEXT(pthread_create);
    FIND_NEXT(thrd_create);
    has_next = true;
}

/* Never earlier: a sanitizer that is linked statically sets its handlers through this library
 * before libc, or its own malloc, is ready. Handlers that were set until now are taken over here.
 */
__attribute__((constructor)) void unspool_preload(void)
{
    find_next();
    unspool_crash_hooks()->take_signals(next.sigaction);
    is_installed = true;
    unspool_crash_install();
}

static bool is_ours(int number)
{
    return is_installed && is_crash_signal(number);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

INTERPOSED int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    find_next();
    return (is_ours(number) ? unspool_crash_hooks()->sigaction : next.sigaction)(number, action,
                                                                                 old);
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
    return unspool_crash_hooks()->sigaction(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

INTERPOSED sighandler_t signal(int number, sighandler_t handler)
{
    find_next();
    return is_ours(number) && handler != SIG_ERR ? set_handler(number, handler, SA_RESTART)
                                                 : next.signal(number, handler);
}

/* What signal() means to a program compiled as strict ISO C. */
INTERPOSED sighandler_t __sysv_signal(int number, sighandler_t handler)
{
    find_next();
    return is_ours(number) && handler != SIG_ERR
               ? set_handler(number, handler, SA_RESETHAND | SA_NODEFER)
               : next.sysv_signal(number, handler);
}

/* Threads often block everything, to leave signals to another. That does not stop a fault; it only
 * has the kernel kill the process without a word. */
static const sigset_t *sparing_faults(int how, const sigset_t *set, sigset_t *copy)
{
    uint64_t bits = 0;
    if (set)
        memcpy(&bits, set, sizeof bits);
    if (how == SIG_UNBLOCK || (bits & FAULT_SIGNALS) != FAULT_SIGNALS)
        return set;
    bits &= ~(FAULT_SIGNALS | SIGNAL_BIT(SIGTRAP));
    sigemptyset(copy);
    return memcpy(copy, &bits, sizeof bits);
}

INTERPOSED int sigprocmask(int how, const sigset_t *set, sigset_t *old)
{
    find_next();
    sigset_t copy;
    return next.sigprocmask(how, sparing_faults(how, set, &copy), old);
}

INTERPOSED int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    find_next();
    sigset_t copy;
    return next.pthread_sigmask(how, sparing_faults(how, set, &copy), old);
}

struct start {
    void *function, *argument;
};

static struct start *new_start(void *function, void *argument)
{
    struct start *start = malloc(sizeof *start);
    if (start)
        *start = (struct start){function, argument};
    return start;
}

static struct start enter_thread(struct start *start)
{
    struct start taken = *start;
    free(start);
    unspool_crash_hooks()->prepare_thread();
    return taken;
}

/* Each of these two ends in a tail call, and so leaves no frame of ours. */
static void *start_posix_thread(void *start)
{
    struct start taken = enter_thread(start);
    return ((void *(*)(void *))taken.function)(taken.argument);
}

static int start_iso_thread(void *start)
{
    struct start taken = enter_thread(start);
    return ((thrd_start_t)taken.function)(taken.argument);
}

INTERPOSED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                              void *(*function)(void *), void *argument)
{
    find_next();
    /* No code may run on a thread before a sanitizer's, which also gives it an alternate stack, and
     * unmaps whichever it finds at the end. */
    if (sanitizer_pthread_create)
        return next.pthread_create(thread, attributes, function, argument);
    struct start *start = new_start((void *)function, argument);
    int error = start ? next.pthread_create(thread, attributes, start_posix_thread, start) : EAGAIN;
    if (error)
        free(start);
    return error;
}

INTERPOSED int thrd_create(thrd_t *thread, thrd_start_t function, void *argument)
{
    find_next();
    struct start *start = new_start((void *)function, argument);
    int result = start ? next.thrd_create(thread, start_iso_thread, start) : thrd_nomem;
    if (result != thrd_success)
        free(start);
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
