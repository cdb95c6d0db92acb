/* A likelihood-ratio test (G-test) on Poisson counts.
 *
 * 1. Weights are turned into effective sample sizes: a sum counts for weight / dispersion, where
 *    the dispersion is variance / weight. For periodic samples that is the period.
 * 2. There is no normal approximation. When one side is far smaller, a function expects a fraction
 *    of a sample there, and two or three would lie many standard deviations out.
 */
#include "profile/noise.h"

#include <math.h>
#include <stdlib.h>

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

static int compare_numbers(const void *left, const void *right)
{
    return (*(double *)left > *(double *)right) - (*(double *)left < *(double *)right);
}

static int compare_heaviest_first(const void *left, const void *right)
{
    const uint64_t *a = ((const struct tally *)left)->weight;
    const uint64_t *b = ((const struct tally *)right)->weight;
    return (a[0] + a[1] < b[0] + b[1]) - (a[0] + a[1] > b[0] + b[1]);
}

/* As in quasi-Poisson regression, but by medians, so that real changes to a few stacks do not move
 * the estimate. */
double noise_overdispersion(const struct paths *paths)
{
    enum { FEWEST_PATHS = 16, MOST_PATHS = 64, SMALL_NUMBER = 20 };
    const double CHI_SQUARED_MEDIAN = 0.455;
    g_autoptr(GArray) shared = g_array_new(false, false, sizeof(struct tally));
    size_t small = 0;
    for (guint i = 0; i < paths->list->len; i++) {
        const struct tally *tally = &paths_at(paths, i)->tally;
        small += tally->weight[SIDE_AFTER] + tally->weight[SIDE_BEFORE] < SMALL_NUMBER;
        if (tally->weight[SIDE_AFTER] && tally->weight[SIDE_BEFORE])
            g_array_append_val(shared, *tally);
    }
    if (shared->len < FEWEST_PATHS || small > paths->list->len / 10)
        return 1;
    g_array_sort(shared, compare_heaviest_first);
    const struct tally *heaviest = (const struct tally *)shared->data;
    size_t count = MIN(shared->len, MOST_PATHS), margin = sqrt(count);
    double figures[MOST_PATHS];
    for (size_t i = 0; i < count; i++)
        figures[i] = heaviest[i].weight[SIDE_AFTER] /
                     (double)(heaviest[i].weight[SIDE_AFTER] + heaviest[i].weight[SIDE_BEFORE]);
    qsort(figures, count, sizeof *figures, compare_numbers);
    double share = figures[count / 2];
    for (size_t i = 0; i < count; i++)
        figures[i] =
            deviance(heaviest[i].weight[SIDE_AFTER], heaviest[i].weight[SIDE_BEFORE], share);
    qsort(figures, count, sizeof *figures, compare_numbers);
    /* The ends of the median's confidence interval: the lower decides, and the upper is used. */
    if (!(figures[count / 2 - margin] > 2 * CHI_SQUARED_MEDIAN))
        return 1;
    return figures[count / 2 + margin] / CHI_SQUARED_MEDIAN;
}
