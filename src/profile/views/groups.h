/* A profile's samples, grouped by a key: "process", "thread", "binary", or a label's. */
#pragma once

#include "profile/profile.h"

/* Keeps a sample's process once its group has taken that place. */
#define GROUPED_PROCESS_LABEL "unspool::process"

/* Fails, with the keys that there are, if no sample has this one. */
bool groups_check_key(const struct profile *profile, const char *key, GError **error);

/* The profile's heading, and a line for each value. `rows` is the most to list, or 0 for all. */
void groups_append_table(const struct profile *profile, const char *key, size_t rows, GString *out);

/* Makes "KEY=VALUE" the root of each stack, with its process below it. */
void groups_make_roots(struct profile *profile, const char *key);
