/* The tables of labels that `unspool query` prints. Each takes arrays of struct label_total, and
 * their measure, which is NULL for CPU time. */
#pragma once

#include <glib.h>

#include "store/measures.h"

/* Every label, with its values. `limit` is the most rows for each key, or 0 for all. */
void append_label_list(GString *out, const struct stored_measure *measure, GArray *totals,
                       size_t limit);

/* The values of one label, busiest first. With `before`, those that grew most come first. */
void append_label_groups(GString *out, const struct stored_measure *measure, const char *key,
                         const GArray *before, const GArray *after, size_t limit);
