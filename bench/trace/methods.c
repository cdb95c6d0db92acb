/* Ids, trace points, printing and their peers, as methods for ../capture/stacks.c to time. */
#include "../capture/methods.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <libunwind.h>
#include <stdlib.h>
#include <string.h>
#include <unspool.h>

#define METHOD(name) \
    static int name(__attribute__((unused)) void **frames, __attribute__((unused)) int size)

#define TEN_TIMES(statement)                                                                  \
    statement statement statement statement statement statement statement statement statement \
        statement

__thread void *last_frame_pointer;

static capture_fn *glibc_backtrace;
static int null_fd;
static volatile int never;

METHOD(stack_id)
{
    return (int)unspool_stack_id();
}

/* The hash is one multiplication a frame, made as the loop goes. It looks nothing up. */
METHOD(hashed_frame_pointers)
{
    void **last = last_frame_pointer;
    uint64_t hash = 0;
    int count = 0;
    for (void **frame = __builtin_frame_address(0); frame != last && count < size;
         frame = frame[0]) {
        frames[count++] = frame[1];
        hash = (hash ^ (uintptr_t)frame[1]) * 0x9e3779b97f4a7c15;
    }
    return (int)(hash >> 32);
}

METHOD(event)
{
    unspool_trace_event("handle request");
    return 0;
}

METHOD(hundred_points)
{
    TEN_TIMES(TEN_TIMES(unspool_trace_event("handle request");))
    return 0;
}

METHOD(hundred_branches)
{
    TEN_TIMES(TEN_TIMES(if (__builtin_expect(never, 0)) rand();))
    return 0;
}

METHOD(print)
{
    return unspool_print(null_fd);
}

METHOD(glibc_print)
{
    backtrace_symbols_fd(frames, glibc_backtrace(frames, size), null_fd);
    return 0;
}

__attribute__((constructor)) static void set_up(void)
{
    /* libunwind has a backtrace of its own, which would be found first. */
    glibc_backtrace = (capture_fn *)dlsym(dlopen("libc.so.6", RTLD_NOW), "backtrace");
    null_fd = open("/dev/null", O_WRONLY);
    if (getenv("BENCH_TRACE") && unspool_trace_start(getenv("BENCH_TRACE")) != 0)
        exit(EXIT_FAILURE);
}

capture_fn *method_named(const char *name)
{
    const struct {
        const char *name;
        capture_fn *capture;
    } methods[] = {
        {"id", stack_id},           {"fp", hashed_frame_pointers},  {"libunwind", unw_backtrace},
        {"points", hundred_points}, {"branches", hundred_branches}, {"event", event},
        {"print", print},           {"glibc-print", glibc_print},   {"glibc", glibc_backtrace},
    };
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (strcmp(methods[i].name, name) == 0)
            return methods[i].capture;
    exit(2);
}
