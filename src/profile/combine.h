/* Profiles made from other profiles: merged, filtered or set side by side. */
#pragma once

#include "profile/profile.h"

/* Keeps the stacks with a function or process that matches `focus`, and none that matches `ignore`.
 * Either may be NULL. */
struct profile_filter {
    const GRegex *focus, *ignore;
};

/* The sum of one or more profiles. `filter` may be NULL. Fails if they measure different things. */
struct profile *profile_merge(struct profile *const *profiles, size_t count,
                              const struct profile_filter *filter, GError **error);

/* One profile that holds both, with the samples of `before` marked as the baseline. Written as
 * text it is the table of changes; as HTML or SVG, the differential flame graph. */
struct profile *profile_compare(const struct profile *before, const struct profile *after,
                                enum profile_comparison how, GError **error);
