/* The profiles that a command reads: its FILE arguments, --focus, --ignore and --measure. */
#pragma once

#include <argp.h>

#include "profile/profile.h"

/* Start from {0}, and release with inputs_clear(). */
struct inputs {
    char **paths;
    size_t count;
    GRegex *focus, *ignore;
    const char *measure;
};

/* An argp child, which takes every argument that is not an option. */
extern const struct argp inputs_argp;

/* The filtered sum of `count` of the files, from the one at `first`. */
struct profile *inputs_load(const struct inputs *inputs, size_t first, size_t count,
                            GError **error);

void inputs_clear(struct inputs *inputs);
