/* A profile aggregated by call path: the names from the process down to the leaf, each a step.
 *
 * Lines, threads and times are ignored. A path's first step is its process, and its second is
 * "[truncated]" if the stack was cut short.
 */
#pragma once

#include "profile/profile.h"

#define TRUNCATED_NAME "[truncated]"
#define KERNEL_SUFFIX  "_[k]"

enum step_role { STEP_PROCESS, STEP_TRUNCATED, STEP_FUNCTION };

struct step {
    const char *name;
    enum step_role role;
    struct profile_frame frame; /* one of the function's frames */
};

enum side { SIDE_AFTER, SIDE_BEFORE }; /* a sample's `baseline` */

/* A sum of samples, for each side of a comparison. Any other profile has only SIDE_AFTER. */
struct tally {
    uint64_t count[2], weight[2];
    double variance[2]; /* the sampling variance of the weight */
};

struct path {
    struct shared_stack steps;
    uint32_t stack; /* the heaviest of the stacks that take this path */
    uint64_t stack_weight;
    struct tally tally;
};

struct paths {
    const struct profile *profile;
    GArray *steps; /* struct step */
    GArray *list;  /* struct path */
    uint32_t *step_of_frame;
    struct tally total;
    struct stack_set storage;
};

/* Functions of one name are the same, unless one is the kernel's. PATHS_BY_FUNCTION also tells
 * interpreted ones apart by file, since every script has its "<module>" and its "__init__". */
enum paths_identity { PATHS_BY_NAME, PATHS_BY_FUNCTION };

struct paths *paths_new(const struct profile *profile, enum paths_identity identity);
void paths_free(struct paths *paths);
typedef struct paths Paths; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Paths, paths_free)

/* Sorts by name, step by step. Paths that start alike are then neighbours, the shortest first. */
void paths_sort(struct paths *paths);

static inline const struct step *paths_step(const struct paths *paths, uint32_t id)
{
    return &g_array_index(paths->steps, struct step, id);
}

static inline const struct path *paths_at(const struct paths *paths, size_t index)
{
    return &g_array_index(paths->list, struct path, index);
}

/* "_[k]" for a kernel function, or else "". */
const char *step_suffix(const struct step *step);

void tally_add(struct tally *sum, const struct tally *tally);
