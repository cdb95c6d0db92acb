/* Sums of samples by name, as the rows of a table. */
#pragma once

#include "profile/profile.h"

struct total {
    struct profile_value value;
    char name[];
};

struct totals *totals_new(void);
void totals_free(struct totals *totals);
typedef struct totals Totals; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Totals, totals_free)

/* Returns the name's total, which lasts as long as `totals`. */
struct total *totals_add(struct totals *totals, const char *name, struct profile_value value);

/* Each struct total, heaviest first. */
const GPtrArray *totals_sorted(struct totals *totals);

/* A line with its share of `whole`, its weight, its count and its name. */
void totals_append_row(const struct profile *profile, const struct total *total, uint64_t whole,
                       GString *out);

static inline void value_add(struct profile_value *sum, struct profile_value value)
{
    sum->count += value.count;
    sum->weight += value.weight;
}
