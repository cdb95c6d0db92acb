/* What we ask of perf_event_open, which shrinks each time that the kernel refuses. */
#pragma once

#include "sources/perf/events.h"

struct request {
    const struct sampler_setup *setup;
    const int *programs;
    int poll_fd;
    GArray *cpus; /* int: those that are online */
    bool with_kernel, counts_losses, with_fine_clock;
    size_t ring_size; /* for samples */
    bool ring_refused;
    const struct event *counter; /* the one that is being opened, if any */
    size_t required_threads;     /* the rest are descendants, which may be another user's */
    bool has_refused_threads;
};

size_t request_tracker_ring_size(const struct request *request);
/* 0 if there is to be no fine clock. */
uint64_t request_fine_period_ns(const struct request *request);

/* Gives `events`, whose periods are set, each event's attributes and its empty tables. */
void request_describe(struct perf_events *events, const struct request *request);

/* `cause` is the errno of a refusal. Returns false if there is nothing left to give up. */
bool request_less(struct request *request, int cause);
/* The cause and the cure, for the caller to free. */
char *request_explain(const struct request *request, int cause);
enum error_code request_error_code(const struct request *request, int cause);
