/* Reads the stack of a wait: who waited, for what, and who ended it.
 *
 * From the root, such a stack has the waiter's frames, and then at most one of:
 *
 *   RUNNABLE_NAME                              it could have run, so it was not blocked
 *   WOKEN_BY_NAME, a process, and its frames   what ended the wait
 */
#pragma once

#include "profile/profile.h"

#define RUNNABLE_NAME  "[waiting for a CPU]"
#define WOKEN_BY_NAME  "[woken by]"
#define INTERRUPT_NAME "[interrupt]" /* in place of the waker's process */

/* Each stack is a part of the whole, and lasts as long. */
struct wait {
    struct profile_stack waiter, waker;
    uint32_t waker_process; /* a frame; 0 if the waker is not known */
    bool is_runnable;
};

struct wait wait_of_stack(const struct profile *profile, struct profile_stack stack);

/* `patterns` end with NULL, and may have * and ?. */
bool name_matches_any(const char *name, const char *const *patterns);

/* Every wait goes through a standard library to the scheduler. This tells them from the program. */
struct wait_places *wait_places_new(const struct profile *profile);
void wait_places_free(struct wait_places *places);
typedef struct wait_places WaitPlaces; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WaitPlaces, wait_places_free)

/* The stack from the innermost frame of the program's own, inlined or not. With no such frame, from
 * the one that comes nearest to being that. */
struct profile_stack wait_place(const struct wait_places *places, struct profile_stack stack);

/* From the nearest caller of a place that is as much the program's own. It may be empty. */
struct profile_stack wait_next_place(const struct wait_places *places, struct profile_stack place);

/* What the place called to wait: the next frame towards the leaf or, if that is only the kernel's
 * entry, the leaf. NULL if the place is the leaf. */
const struct profile_frame *wait_call(const struct wait_places *places, struct profile_stack stack);

/* Ends the stack of each wait at its place, or at RUNNABLE_NAME. */
void waits_end_at_places(struct profile *profile);

/* The places that wait, longest first, each with its main callers and wakers. `rows` is the most
 * places to list, or 0 for all. Appends nothing if there are no waits. */
void waits_append_table(const struct profile *profile, size_t rows, GString *out);
