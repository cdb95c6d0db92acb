/* Times in nanoseconds. */
#pragma once

#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define NS_PER_MS     UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t timespec_ns(struct timespec time)
{
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

/* CLOCK_MONOTONIC as perf and eBPF stamp their reports: outside any time namespace. */
uint64_t monotonic_ns(void);

/* How far a process's own CLOCK_MONOTONIC is ahead of that. */
int64_t clock_offset_ns(pid_t pid);

/* The time since the Unix epoch of a moment given by monotonic_ns(). */
static inline uint64_t epoch_ns(uint64_t moment_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return timespec_ns(now) - (monotonic_ns() - moment_ns);
}
