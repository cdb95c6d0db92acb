/* A likelihood-ratio test (G-test) on Poisson counts.
 *
 * 1. Weights are turned into effective sample sizes: a sum counts for weight / dispersion, where
 *    the dispersion is variance / weight. For periodic samples that is the period.
 * 2. There is no normal approximation. When one side is far smaller, a function expects a fraction
 *    of a sample there, and two or three would lie many standard deviations out.
 */
#include "profile/noise.h"

#include <math.h>

enum { FEWEST_SAMPLES = 10 };
static const double FALSE_ALARM_RATE = 0.01; /* for a whole table */

bool noise_is_testable(const struct tally *part)
{
    return part->count[SIDE_AFTER] + part->count[SIDE_BEFORE] >= FEWEST_SAMPLES;
}

/* Bonferroni's correction. By Chernoff's bound, G passes g with a chance of about exp(-g / 2). */
double noise_threshold(size_t tests)
{
    return 2 * log((1 + tests) / FALSE_ALARM_RATE);
}

static double dispersion_of(const struct tally *tally, enum side side)
{
    return tally->weight[side] ? tally->variance[side] / tally->weight[side] : 0;
}

static bool has_equal_weights(const struct tally *whole, enum side side)
{
    return dispersion_of(whole, side) * whole->count[side] <= 1.1 * whole->weight[side];
}

/* Where weights vary, one side may have missed the rare heavy samples that the other saw. So both
 * get the larger dispersion. */
static double dispersion(const struct tally *part, const struct tally *whole, enum side side)
{
    if (has_equal_weights(whole, SIDE_AFTER) && has_equal_weights(whole, SIDE_BEFORE))
        return dispersion_of(whole, side);
    return fmax(dispersion_of(part, SIDE_AFTER), dispersion_of(part, SIDE_BEFORE));
}

static double effective_count(const struct tally *part, const struct tally *whole, enum side side)
{
    double each = dispersion(part, whole, side);
    return each > 0 ? part->weight[side] / each : 0;
}

/* Of two counts, from a split in which the first has the given share. */
static double deviance(double first, double second, double share)
{
    double sum = first + second;
    return 2 * ((first > 0 ? first * log(first / (sum * share)) : 0) +
                (second > 0 ? second * log(second / (sum * (1 - share))) : 0));
}

double noise_statistic(const struct tally *part, const struct tally *whole, bool by_share)
{
    if (!noise_is_testable(part) || !whole->weight[SIDE_AFTER] || !whole->weight[SIDE_BEFORE])
        return 0;
    double after = effective_count(part, whole, SIDE_AFTER);
    double before = effective_count(part, whole, SIDE_BEFORE);
    if (!by_share) {
        double each_after = dispersion(part, whole, SIDE_AFTER);
        double each_before = dispersion(part, whole, SIDE_BEFORE);
        return deviance(after, before, each_before / (each_after + each_before));
    }
    struct tally rest = {0};
    for (enum side side = SIDE_AFTER; side <= SIDE_BEFORE; side++) {
        rest.weight[side] = whole->weight[side] - part->weight[side];
        rest.variance[side] = fmax(whole->variance[side] - part->variance[side], 0);
    }
    double rest_after = effective_count(&rest, whole, SIDE_AFTER);
    double rest_before = effective_count(&rest, whole, SIDE_BEFORE);
    double share = (after + rest_after) / (after + before + rest_after + rest_before);
    return deviance(after, before, share) + deviance(rest_after, rest_before, share);
}
