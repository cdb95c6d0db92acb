/* Preloaded, times a method inside a real program.
 *
 *   BENCH_METHOD  see methods.c
 *   BENCH_EVERY   N to run it at every Nth malloc or try of a lock, or 0 at each SIGPROF
 *   BENCH_RESULT  a file of three zeroed words, to which every process adds its `struct totals`
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "methods.h"

enum { MAX_FRAMES = 1024 };

void *__libc_malloc(size_t size);

static struct totals {
    _Atomic uint64_t ns, frames, calls;
} * totals;

static capture_fn *method;
static long every;

static __thread __attribute__((tls_model("initial-exec"))) struct {
    bool inside; /* glibc's backtrace allocates */
    long calls;
} thread;

static inline __attribute__((always_inline)) void time_method(void)
{
    void *frames[MAX_FRAMES];
    thread.inside = true;
    uint64_t start = now_ns();
    fence();
    int count = method(frames, MAX_FRAMES);
    fence();
    totals->ns += now_ns() - start;
    totals->frames += count;
    totals->calls++;
    thread.inside = false;
}

static inline __attribute__((always_inline)) void count_call(void)
{
    if (every && !thread.inside && ++thread.calls == every) {
        thread.calls = 0;
        time_method();
    }
}

__attribute__((visibility("default"))) void *malloc(size_t size)
{
    count_call();
    return __libc_malloc(size);
}

/* For Chromium, which has a malloc of its own. */
__attribute__((visibility("default"))) int pthread_mutex_trylock(pthread_mutex_t *mutex)
{
    static __typeof__(pthread_mutex_trylock) *next;
    next = next ? next : (__typeof__(next))dlsym(RTLD_NEXT, "pthread_mutex_trylock");
    count_call();
    return next(mutex);
}

static void on_tick(int number, siginfo_t *info, void *ucontext)
{
    (void)number, (void)info;
    interrupted_context = ucontext;
    time_method();
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    if (!value)
        abort();
    return value;
}

__attribute__((constructor)) static void start(void)
{
    int file = open(setting("BENCH_RESULT"), O_RDWR);
    totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    method = method_named(setting("BENCH_METHOD"));
    every = strtol(setting("BENCH_EVERY"), NULL, 10);
    if (every)
        return;
    sigaction(SIGPROF,
              &(struct sigaction){.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART},
              NULL);
    /* Unlike setitimer's, this timer does not outlive an exec, whose new program it would kill. */
    timer_t timer;
    timer_create(CLOCK_PROCESS_CPUTIME_ID,
                 &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
}
