/* The significance test of a comparison: whether sampling noise explains a change.
 *
 * The page repeats it for each filter, in viewer/noise.js. A test holds the two to one verdict.
 */
#pragma once

#include "profile/paths.h"

/* A function with fewer samples is neither tested nor counted among the tests. */
bool noise_is_testable(const struct tally *part);

/* The statistic above which a change is significant, with this many functions tested. */
double noise_threshold(size_t tests);

/* The G statistic for the hypothesis that `part` has one share of `whole` on both sides, or else
 * one weight. 0 if it is not testable. */
double noise_statistic(const struct tally *part, const struct tally *whole, bool by_share);

/* For a comparison of numbers with no unit, which may be microseconds or cycles: how much of them
 * varies like one sample. 1 unless they are clearly not sample counts. */
double noise_overdispersion(const struct paths *paths);
