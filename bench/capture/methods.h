/* The ways to capture a stack that the benchmarks compare, by name. */
#pragma once

#include <stdint.h>
#include <time.h>

typedef int capture_fn(void **frames, int size);

/* Exits on an unknown name. "nothing" returns at once. */
capture_fn *method_named(const char *name);

/* The bare frame-pointer loop stops at this frame, since libc's frames keep no pointer. */
extern __thread void *last_frame_pointer __attribute__((tls_model("initial-exec")));

/* What the method "context" starts from. */
extern __thread const void *interrupted_context __attribute__((tls_model("initial-exec")));

/* Keeps one capture's loads from overlapping the next one's. */
static inline void fence(void)
{
#ifdef __x86_64__
    __asm__ volatile("lfence" ::: "memory");
#else
    __asm__ volatile("dsb nsh\nisb" ::: "memory");
#endif
}

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}
