/* unspool's public functions and their peers, behind one signature. */
#include "methods.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unspool.h>

#define METHOD(name) \
    static int name(__attribute__((unused)) void **frames, __attribute__((unused)) int size)

#define TEN_TIMES(statement)                                                                  \
    statement statement statement statement statement statement statement statement statement \
        statement

__thread void *last_frame_pointer;
__thread const void *interrupted_context;

static capture_fn *glibc_backtrace;
static int null_fd;
static volatile int never;

METHOD(nothing)
{
    return 0;
}

/* Aligned, since its speed swings by a tenth with where its loop falls. */
__attribute__((aligned(64))) METHOD(frame_pointer_loop)
{
    void **last = last_frame_pointer;
    int count = 0;
    for (void **frame = __builtin_frame_address(0); frame != last && count < size; frame = frame[0])
        frames[count++] = frame[1];
    return count;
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

METHOD(rule_cache_only)
{
    static const struct unspool_options options = {.size = sizeof options,
                                                   .layers_off = UNSPOOL_LAYER_REMEMBERED_STACK};
    return unspool_capture(&options, frames, size, NULL);
}

METHOD(uncached)
{
    static const struct unspool_options options = {.size = sizeof options,
                                                   .layers_off = UNSPOOL_LAYER_RULE_CACHE};
    return unspool_capture(&options, frames, size, NULL);
}

METHOD(probing)
{
    static const struct unspool_options options = {.size = sizeof options,
                                                   .layers_off = UNSPOOL_LAYER_STACK_BOUNDS};
    return unspool_capture(&options, frames, size, NULL);
}

/* As a logger would call it: without its own frame, and with the reason for the end. */
METHOD(with_options)
{
    static const struct unspool_options options = {.size = sizeof options, .skip = 1};
    enum unspool_end end;
    return unspool_capture(&options, frames, size, &end) + 1;
}

METHOD(from_context)
{
    return unspool_backtrace_context(interrupted_context, frames, size);
}

METHOD(cursor)
{
    struct unspool_cursor cursor;
    unspool_cursor_init(&cursor, NULL);
    int count = 0;
    do
        frames[count++] = (void *)unspool_cursor_pc(&cursor);
    while (count < size && unspool_cursor_step(&cursor));
    return count;
}

METHOD(libunwind_cursor)
{
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    int count = 0;
    do
        unw_get_reg(&cursor, UNW_REG_IP, (unw_word_t *)&frames[count++]);
    while (count < size && unw_step(&cursor) > 0);
    return count;
}

METHOD(stack_id)
{
    return (int)unspool_stack_id();
}

METHOD(frames_of_id)
{
    return unspool_stack_frames(unspool_stack_id(), frames, size);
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

__attribute__((constructor(101))) static void set_up(void)
{
    /* libunwind has a backtrace of its own, which would be found first. */
    glibc_backtrace = (capture_fn *)dlsym(dlopen("libc.so.6", RTLD_NOW), "backtrace");
    null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (getenv("BENCH_TRACE") && unspool_trace_start(getenv("BENCH_TRACE")) != 0)
        exit(EXIT_FAILURE);
}

capture_fn *method_named(const char *name)
{
    const struct {
        const char *name;
        capture_fn *capture;
    } methods[] = {
        {"nothing", nothing},
        {"unspool", unspool_backtrace},
        {"options", with_options},
        {"context", from_context},
        {"cache", rule_cache_only},
        {"uncached", uncached},
        {"probing", probing},
        {"cursor", cursor},
        {"id", stack_id},
        {"id-frames", frames_of_id},
        {"event", event},
        {"points", hundred_points},
        {"print", print},
        {"libunwind", unw_backtrace},
        {"libunwind-cursor", libunwind_cursor},
        {"glibc", glibc_backtrace},
        {"glibc-print", glibc_print},
        {"fp", frame_pointer_loop},
        {"fp-hash", hashed_frame_pointers},
        {"branches", hundred_branches},
    };
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (strcmp(methods[i].name, name) == 0)
            return methods[i].capture;
    char symbol[64];
    snprintf(symbol, sizeof symbol, "method_%s", name);
    capture_fn *linked_in = (capture_fn *)dlsym(RTLD_DEFAULT, symbol);
    if (linked_in)
        return linked_in;
    fprintf(stderr, "no method is called %s\n", name);
    exit(2);
}
