/* The events that `-e` names. */
#pragma once

#include <stdint.h>

#include "target/error.h"

enum event_type {
    EVENT_TYPE_COUNTER, /* one of perf's, in software or hardware */
    EVENT_TYPE_SYSCALL,
    EVENT_TYPE_TRACEPOINT,
    EVENT_TYPE_FUNCTION,
    EVENT_TYPE_USDT,
};

struct event {
    const char *name; /* as it was given, which is its measure's name too */
    enum event_type type;
    uint32_t pmu;    /* of a counter: PERF_TYPE_* */
    uint64_t number; /* of a counter or a system call */
    bool by_rate;    /* it comes too often to take each one */
    bool is_time;    /* it counts nanoseconds */
    bool in_kernel;  /* it only ever happens there */
    char *file;      /* that has the function or the probe; NULL for any of the target's */
    char *symbol;    /* a tracepoint, a function, or PROVIDER:NAME */
};

enum { MOST_EVENTS = 8 };

/* Starts as zeros, and then the CPU clock is sampled as usual. */
struct event_options {
    struct event each[MOST_EVENTS];
    unsigned count;
    uint64_t period;  /* take one in this many; 0 for all, or for a rate */
    bool latency;     /* time the system calls and functions */
    bool allocations; /* in place of any event: the calls of a running process's allocator */
};

/* Fails for a name that this kernel does not know. Functions and USDT probes are looked up later,
 * in the target. `name` must last. */
bool events_add(struct event_options *events, const char *name, GError **error);
void events_clear(struct event_options *events);

static inline bool events_are_wanted(const struct event_options *events)
{
    return events->count || events->allocations;
}

/* Whether any has one of the types in `mask`, which has a bit for each. */
bool events_have(const struct event_options *events, unsigned mask);

enum {
    EVENTS_OF_COUNTERS = 1 << EVENT_TYPE_COUNTER,
    EVENTS_OF_TRACEPOINTS = 1 << EVENT_TYPE_SYSCALL | 1 << EVENT_TYPE_TRACEPOINT,
    EVENTS_OF_UPROBES = 1 << EVENT_TYPE_FUNCTION | 1 << EVENT_TYPE_USDT,
};

static inline bool event_is_timed(const struct event_options *events, unsigned index)
{
    enum event_type type = events->each[index].type;
    return events->latency && (type == EVENT_TYPE_SYSCALL || type == EVENT_TYPE_FUNCTION);
}
