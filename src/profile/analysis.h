/* Each function's self and total cost, the call tree, and the changes in a comparison. */
#pragma once

#include "profile/paths.h"

struct function_cost {
    const struct step *step;
    struct tally self, total; /* a recursive function counts once in a sample's total */
};

/* Every function on a path. A process stands in as the leaf of samples that have no frames, and
 * a comparison of several processes lists them too. */
GArray *analysis_functions(const struct paths *paths);

struct tree_node {
    const struct step *step;
    uint32_t level;                    /* 0 for a process */
    const struct profile_frame *frame; /* from the node's heaviest stack */
    double left, width; /* as shares of the whole; in a comparison, of both sides together */
    struct tally tally;
    uint32_t first_path, end_path;
};

enum tree_order { TREE_BY_NAME, TREE_WIDEST_FIRST };

/* The nodes of the call tree that are at least `least_width` wide, each before its children.
 * Sorts the paths. */
GArray *analysis_tree(struct paths *paths, enum tree_order order, double least_width);

/* What the significance test needs to know of the whole comparison. */
struct judge {
    struct tally total;
    bool by_share;
    double threshold; /* of noise_statistic() */
};

struct judge analysis_judge(const struct paths *paths, const GArray *functions);

struct change {
    /* As shares of each side's own total or, when comparing absolutely, of the baseline's. */
    double before, after;
    bool is_real; /* statistically significant */
};

struct change analysis_change(const struct judge *judge, const struct tally *tally);

/* Of the significant changes to any function's self or total, the largest growth, as a share. Sets
 * `name` to that function, which lasts as long as the profile. Returns 0 if there is no such
 * growth. */
double analysis_largest_growth(const struct profile *comparison, const char **name);
