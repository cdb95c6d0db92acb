/* What timeline formats need: each thread's samples in order, and stacks as a tree. */
#pragma once

#include "profile/profile.h"

struct track {
    uint32_t pid, tid; /* made up where they are unknown, since viewers tell tracks apart by them */
    const char *process, *thread; /* their last names */
    GPtrArray *samples;           /* by time */
};

/* For a loop over a track's samples, which are scattered in memory. */
static inline const struct profile_sample *track_sample(const struct track *track, guint i)
{
    enum { AHEAD = 16 };
    if (i + AHEAD < track->samples->len) {
        const struct profile_sample *later = track->samples->pdata[i + AHEAD];
        __builtin_prefetch(&later->time_ns);
        __builtin_prefetch(&later->cut_reason);
    }
    return track->samples->pdata[i];
}

/* An array of struct track, which owns their samples' arrays. */
GArray *tracks_new(const struct profile *profile);

enum { NO_NODE = -1 };

struct stack_node {
    int32_t label, parent;
};

struct stack_tree {
    const struct profile *profile;
    const uint32_t *labels;
    GArray *nodes;   /* struct stack_node, each after its parent */
    int32_t *leaves; /* private */
    GArray *keys;    /* private */
};

/* `labels` has a number for each frame, and then one for "[truncated]". Frames with one number are
 * one node. NULL stands for 0, 1, 2... */
void stack_tree_init(struct stack_tree *tree, const struct profile *profile,
                     const uint32_t *labels);
void stack_tree_clear(struct stack_tree *tree);

/* Replaces the nodes with those of the tracks' samples. */
void stack_tree_fill(struct stack_tree *tree, const struct track *tracks, size_t count);

/* The node that one of those samples ends at, or NO_NODE if it has no frames. */
int32_t stack_tree_leaf(const struct stack_tree *tree, const struct profile_sample *sample);
