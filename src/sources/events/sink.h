/* What adds up a recording's events: counts and times of `-e`, or an allocator's blocks. */
#pragma once

#include "sources/events/occurrence.h"
#include "sources/sampler.h"

/* A sink's own struct starts with this. */
struct event_sink {
    /* An entry's `sample` has its stack, unless its role says PROBE_NO_STACK. Any other has only
     * the thread and the time. `resumed_ns` is when the thread went on. Returns the user stack, as
     * recorder_sample() does, or NULL. */
    const struct walked_stack *(*take)(struct event_sink *sink, const struct occurrence *occurrence,
                                       const struct sample *sample, uint64_t resumed_ns);
    /* Gives the recorder what it was holding back, and frees the sink. */
    void (*finish)(struct event_sink *sink);
};

/* Each declares its measures to the recorder. */
struct event_sink *counts_new(const struct sampler_setup *setup);
struct event_sink *allocations_new(const struct sampler_setup *setup);
