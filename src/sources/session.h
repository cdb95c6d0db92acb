/* A recording: targets and options in, profiles out.
 *
 * 1. Every call on a session comes from the thread that started it.
 * 2. From session_start() on, SIGINT, SIGTERM, SIGHUP and SIGQUIT are blocked, and end the session.
 *    Start other threads afterwards, so that they block them too.
 * 3. Everything that a session holds in the kernel hangs on a descriptor, so it goes when we do.
 */
#pragma once

#include <sys/types.h>

#include "profile/profile.h"
#include "record/recording.h"
#include "sources/events/event.h"

/* The sampler that `--sampler` calls so, or NULL. */
const struct sampler_type *sampler_named(const char *name);
/* All such names, each after a '|'. */
extern const char sampler_names[];

struct session_options {
    /* The target: exactly one of these. */
    char **command;
    GArray *pids;       /* pid_t; a thread's id stands for its process */
    const char *cgroup; /* a directory, or a path as /proc/PID/cgroup gives it */
    bool whole_system;
    bool no_children; /* leave out the descendants that `pids` have already */

    unsigned frequency;   /* in Hz; 0 for the sampler's default */
    uint64_t duration_ns; /* 0 for no limit */
    enum session_measure measure;
    struct event_options events; /* if there are any, `measure` is MEASURE_CPU, but no clock runs */
    struct wait_options waits;
    const struct sampler_type *sampler; /* NULL for the best that works */
    bool frame_pointers;                /* walk them, and no tables */
    bool interpreter_frames;            /* keep the C frames of an interpreter's own loop */
    bool summed;                        /* profiles keep no sample times */
    bool symbols_only; /* names come from symbol tables: no lines, inlines or debug files */
    struct source_roots *source_roots; /* if not NULL, is told of each origin */

    bool heap;                  /* count the command's allocations, in place of any sampler */
    uint64_t heap_sample_bytes; /* 0 to count them all */
    bool by_interval; /* each heap profile starts where the last ended, as others always do */
};

/* Starts to sample, and lets the command run. The options must outlive the session. */
struct session *session_start(const struct session_options *options, GError **error);

/* Samples for `span_ns` more. Returns false when the session is over, because the target has ended,
 * the duration has passed or a signal said so. Sampling has then stopped. */
bool session_run(struct session *session, uint64_t span_ns);

/* Whether session_run() returned early because SIGUSR1 asked for a profile of the heap so far. */
bool session_wants_snapshot(const struct session *session);

/* Hands over what was sampled since the last call, while sampling goes on. Origins have the labels
 * "cgroup" and "build_id" (of the process's program), where those are known. */
struct profile *session_take_profile(struct session *session);

struct session_progress session_progress(const struct session *session);

/* Once the session is over: false if that is because the command could not be executed. */
bool session_command_ran(struct session *session, GError **error);
bool session_command_runs(struct session *session);

/* Waits for the command, if there is one, to end. Returns its wait status, or else 0. */
int session_wait(struct session *session);

void session_free(struct session *session);
