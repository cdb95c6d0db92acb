/* What a sampler is to a session. It reports what it sees to the session's recorder. */
#pragma once

#include "record/recorder.h"
#include "sampler/launch.h"
#include "sources/session.h"

#define SAMPLER_ERROR g_quark_from_static_string("unspool-sampler")

enum sampler_error {
    SAMPLER_UNAVAILABLE,   /* another sampler might work */
    SAMPLER_NOT_PERMITTED, /* likewise, and it is no surprise */
    SAMPLER_FAILED,
};

struct sampler_setup {
    const struct session_options *options;
    struct recorder *recorder;
    struct launch *launch; /* the command, forked and held before its exec; or NULL */
    pid_t pid;             /* of the command or the process; 0 for the other targets */
    int cgroup;            /* its directory, or -1 */
    uint64_t period_ns;
};

/* A sampler's own struct starts with this. */
struct sampler {
    int fd;           /* drain() is called when this is readable, */
    uint64_t tick_ns; /* and at least this often, unless it is 0 */
    /* Reports what has happened so far, in order of time. */
    void (*drain)(struct sampler *sampler);
    /* Stops sampling, leaves the targets as they were, reports the rest and frees the sampler. */
    void (*finish)(struct sampler *sampler);
};

struct sampler_type {
    const char *name;
    unsigned default_frequency;
    /* Leaves no trace if it fails. The setup outlives the sampler. */
    struct sampler *(*start)(const struct sampler_setup *setup, GError **error);
};

extern const struct sampler_type bpf_sampler, stream_sampler, ptrace_sampler;
