/* The times of calls, as `record --latency` keeps them.
 *
 * A measure of latency has the measure that counts its calls as its event. A sample sums only calls
 * within one power of two of nanoseconds, so every stack has a histogram.
 */
#pragma once

#include "profile/profile.h"

#define LATENCY_MEASURE "latency" /* or "latency:EVENT", if there are several events */
#define LATENCY_LABEL   "latency" /* the sample's bucket */
#define SLOWEST_LABEL   "slowest" /* the rank of a sample that is one call */

/* Such as "524 us to 1.05 ms". It is never freed. */
const char *latency_bucket_name(uint64_t duration_ns);

/* For each measure of latency: a histogram of all calls, one for each of the `rows` stacks with the
 * most time (0 for all), and the slowest calls. Appends nothing to any other profile. */
void latency_append_tables(const struct profile *profile, size_t rows, GString *out);
