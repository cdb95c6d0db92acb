/* What a sampler is to a session. It reports what it sees to the session's recorder. */
#pragma once

#include "record/recorder.h"
#include "sources/launch.h"
#include "sources/session.h"
#include "target/error.h"

struct sampler_setup {
    const struct session_options *options;
    struct recorder *recorder;
    struct host *host;
    struct launch *launch; /* the command, forked and held before its exec; or NULL */
    pid_t pid;             /* of the command or the first process; 0 for the other targets */
    GArray *roots;         /* pid_t: that and any others that were named */
    int cgroup;            /* its directory, or -1 */
    uint64_t period_ns;
};

/* The pid_t of each process to attach to, as of now, parents first. Empty for a cgroup or the
 * whole system. */
GArray *sampler_processes(const struct sampler_setup *setup);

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
    /* Leaves no trace if it fails, with ERROR_DENIED if more rights are all that it lacks. The
     * setup outlives the sampler. */
    struct sampler *(*start)(const struct sampler_setup *setup, GError **error);
};

/* The registry. X(NAME) stands for `NAME_sampler`, which `--sampler NAME` chooses. */
#define SAMPLER_TYPES(X) X(bpf) X(stream) X(ptrace)

#define DECLARE_SAMPLER(name) extern const struct sampler_type name##_sampler;
SAMPLER_TYPES(DECLARE_SAMPLER)

/* What the target runs, or will once it is released. NULL if there is no one such program. */
struct binary *sampler_open_program(const struct sampler_setup *setup);
