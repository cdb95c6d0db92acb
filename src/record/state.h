/* The recorder's state, for its own files.
 *
 * Until it is taken, the profile's samples hold ids from `stacks`, not its own.
 */
#pragma once

#include "record/stacks.h"
#include "record/tasks.h"
#include "record/user_stack.h"

struct recorder {
    struct recorder_options options;
    struct host *host;
    struct tasks tasks;
    struct stacks *stacks;
    struct profile *profile;
    uint64_t start_ns; /* of the profile */
    struct session_progress progress;
    GPtrArray *notes;
    bool distrusts, counts_events;
    struct jit_pages jit;
    struct walked_stack walked;
    uint64_t frames[USER_STACK_MAX_DEPTH], stack_pointers[USER_STACK_MAX_DEPTH];
};

/* The thread's process's, for which the host is asked if no report has made one. */
struct layout *layout_of(struct recorder *recorder, struct thread *thread);

/* Pushes the sample's frames onto `stacks`, and leaves its user stack in `walked`. Returns all but
 * the id. */
struct kept_stack push_sample(struct recorder *recorder, struct thread *thread,
                              const struct sample *sample);
