/* How wide a box is, and whether it really changed: the arithmetic that the command shares with the
 * page, which redoes it for each filter.
 *
 * viewer/bundle.cmake makes JavaScript of these functions by dropping their types. So they use only
 * doubles, bools and `struct sides`, with constant locals, and no constant is divided by another.
 */
#pragma once

#include <math.h>
#include <stdbool.h>

/* A sum of weights on each side of a comparison, and their variance were the samples drawn again.
 * Any other profile has no `before`. */
struct sides {
    double after, before, after_variance, before_variance;
};

static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* As a share of the whole. Both sides take up room, so that what vanished is still drawn. */
static inline double box_width(struct sides part, struct sides whole, bool by_share)
{
    if (by_share)
        return (ratio(part.after, whole.after) + ratio(part.before, whole.before)) / 2;
    return ratio(part.after + part.before, whole.after + whole.before);
}

/* What the later side is measured against. */
static inline double after_base(struct sides whole, bool by_share)
{
    return by_share ? whole.after : whole.before;
}

/* Whether a function has the samples to raise a false alarm. */
static inline bool is_candidate(double samples)
{
    return samples >= 10;
}

/* In standard deviations. A normal variable strays past z with a chance under exp(-z^2 / 2), and
 * the candidates share a chance of 1%. */
static inline double noise_threshold(double candidates)
{
    return sqrt(2 * log((1 + candidates) / 0.01));
}

/* Samples arrive as a Poisson process. A share also moves with the samples outside it. */
static inline double share_variance(double share, double inside, double all, double base)
{
    return ratio((1 - share) * (1 - share) * inside + share * share * (all - inside), base * base);
}

/* The standard deviation of the change that sampling alone would make. */
static inline double noise(struct sides part, struct sides whole, bool by_share)
{
    const double pooled = by_share ? box_width(part, whole, false) : 0;
    const double after = share_variance(pooled, part.after_variance, whole.after_variance,
                                        after_base(whole, by_share));
    const double before =
        share_variance(pooled, part.before_variance, whole.before_variance, whole.before);
    return sqrt(fmax(after + before, 0));
}

/* A slight change has a paler colour, by this many points of lightness. */
static inline double change_fade(double before, double after)
{
    return 16 * (1 - sqrt(fabs(after - before) / fmax(after, before)));
}
