/* The profiles that a command reads: its FILE arguments, the options that filter them, and those
 * that choose a view. */
#pragma once

#include <argp.h>

#include "cli/options/output.h"

/* --focus, --ignore and --measure. Start from {0}, and release with filters_clear(). */
struct filters {
    GRegex *focus, *ignore;
    const char *measure;
};

extern const struct argp filters_argp;
void filters_clear(struct filters *filters);

/* --tree, --callers and --by. Set `outputs`, and release with view_clear(). */
struct view {
    struct outputs *outputs;
    bool is_tree;
    GRegex *callers;
    const char *by;
};

/* An argp child. At its end, it gives the outputs the format that the view implies. */
extern const struct argp view_argp;

/* Whether --by is to print totals. Ask before outputs_check(). */
bool view_lists_groups(const struct view *view);

/* Applies the view, and prints those totals or writes the outputs. */
bool view_show(const struct view *view, bool lists_groups, struct profile *profile, GError **error);
void view_clear(struct view *view);

/* Start from {0}, and release with inputs_clear(). */
struct inputs {
    char **paths;
    size_t count;
    struct filters filters;
    const char *sysroot;
    const struct outputs *outputs; /* if they are files, a reader's notes are also printed */
};

/* An argp child, which takes every argument that is not an option. */
extern const struct argp inputs_argp;

/* The filtered sum of `count` of the files, from the one at `first`. */
struct profile *inputs_load(const struct inputs *inputs, size_t first, size_t count,
                            GError **error);

void inputs_clear(struct inputs *inputs);
