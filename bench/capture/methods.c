/* unspool and its peers, behind one signature. */
#include "methods.h"

#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unspool.h>

__thread void *last_frame_pointer;

static int nothing(void **frames, int size)
{
    (void)frames;
    (void)size;
    return 0;
}

static int frame_pointer_loop(void **frames, int size)
{
    void **last = last_frame_pointer;
    int count = 0;
    for (void **frame = __builtin_frame_address(0); frame != last && count < size; frame = frame[0])
        frames[count++] = frame[1];
    return count;
}

static int rule_cache_only(void **frames, int size)
{
    static const struct unspool_options options = {.size = sizeof options,
                                                   .layers_off = UNSPOOL_LAYER_REMEMBERED_STACK};
    return unspool_capture(&options, frames, size, NULL);
}

static int uncached(void **frames, int size)
{
    static const struct unspool_options options = {.size = sizeof options,
                                                   .layers_off = UNSPOOL_LAYER_RULE_CACHE};
    return unspool_capture(&options, frames, size, NULL);
}

capture_fn *method_named(const char *name)
{
    static const struct {
        const char *name;
        capture_fn *capture;
    } methods[] = {
        {"nothing", nothing},       {"unspool", unspool_backtrace}, {"libunwind", unw_backtrace},
        {"fp", frame_pointer_loop}, {"cache", rule_cache_only},     {"uncached", uncached},
    };
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (strcmp(methods[i].name, name) == 0)
            return methods[i].capture;
    /* libunwind has a backtrace of its own, which would be found first. */
    if (strcmp(name, "glibc") == 0)
        return (capture_fn *)dlsym(dlopen("libc.so.6", RTLD_NOW), "backtrace");
    char symbol[64];
    snprintf(symbol, sizeof symbol, "method_%s", name);
    capture_fn *linked_in = (capture_fn *)dlsym(RTLD_DEFAULT, symbol);
    if (linked_in)
        return linked_in;
    fprintf(stderr, "no method is called %s\n", name);
    exit(2);
}
