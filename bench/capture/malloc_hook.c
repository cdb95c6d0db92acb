/* Preloaded, captures the stack at every malloc with the method in BENCH_METHOD. At exit, appends
 * "nanoseconds-a-capture mean-depth captures" to the file in BENCH_RESULT.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "methods.h"

enum { MAX_FRAMES = 256 };

void *__libc_malloc(size_t size);

static capture_fn *method;
static uint64_t captures, frame_count, total_ns;

__attribute__((visibility("default"))) void *malloc(size_t size)
{
    static bool inside; /* glibc's backtrace allocates */
    if (method && !inside) {
        inside = true;
        void *frames[MAX_FRAMES];
        uint64_t start = now_ns();
        fence();
        frame_count += method(frames, MAX_FRAMES);
        fence();
        total_ns += now_ns() - start;
        captures++;
        inside = false;
    }
    return __libc_malloc(size);
}

__attribute__((constructor)) static void start(void)
{
    const char *name = getenv("BENCH_METHOD");
    method = name ? method_named(name) : NULL;
}

__attribute__((destructor)) static void report(void)
{
    method = NULL;
    const char *path = getenv("BENCH_RESULT");
    FILE *out = path && captures ? fopen(path, "a") : NULL;
    if (!out)
        return;
    fprintf(out, "%.1f %.0f %llu\n", (double)total_ns / captures, (double)frame_count / captures,
            (unsigned long long)captures);
    fclose(out);
}
