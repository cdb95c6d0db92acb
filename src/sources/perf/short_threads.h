/* Keeps shares true when a command or a process starts threads that end within a period.
 *
 * Each thread inherits a clock of its own, whose first tick is a whole period away. So:
 *
 * 1. While threads end often, the fine clock ticks in its place, and its samples are thinned out.
 * 2. What even that misses is measured by the clocks' own count, and shows as "[unsampled]" in the
 *    threads that ended.
 */
#pragma once

#include "sources/perf/events.h"

struct short_threads {
    struct perf_events *events;
    const struct sampler_setup *setup;
    int pressure;          /* rises with each exit, and falls with each sample */
    bool is_fine;          /* which clock runs */
    bool owes_switch;      /* a thread that was being forked may have missed the last one */
    GHashTable *births;    /* times, by thread id */
    GArray *ended;         /* struct ended_thread, since the last settlement */
    uint64_t settled_ns;   /* when that was */
    uint64_t accounted_ns; /* of the clocks' count */
    uint64_t counted_ns,
        used_ns; /* that count when it was last read, with and without steal time */
    struct machine_times {
        uint64_t busy, stolen; /* in the units of /proc/stat */
    } machine;                 /* at that moment */
};

/* Without a command or a process, the clocks belong to the CPUs, and none of this does anything. */
void short_threads_init(struct short_threads *threads, struct perf_events *events,
                        const struct sampler_setup *setup);
void short_threads_clear(struct short_threads *threads);

void short_threads_fork(struct short_threads *threads, pid_t tid, uint64_t time_ns);
void short_threads_exit(struct short_threads *threads, pid_t tid, uint64_t time_ns);
/* Samples of CPU time that were taken or lost, after thinning. */
void short_threads_count(struct short_threads *threads, uint64_t samples);

/* Sets `used_ns` to the clocks' count, less its share of the machine's steal time. */
void short_threads_read_clocks(struct short_threads *threads);

/* Call it before a round. True if the round is to end in a settlement, for which it reads the
 * clocks: any later, they would count time whose samples are still in the rings. */
bool short_threads_prepare(struct short_threads *threads);
/* Call these once the rings are empty: the first after each round. The second settles up to the
 * last reading of the clocks. */
void short_threads_review(struct short_threads *threads);
void short_threads_settle(struct short_threads *threads);
