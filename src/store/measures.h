/* What a store holds besides CPU time.
 *
 * Each such measure is two series, told apart by a label that no user can give: the counts of one
 * are its weights, and those of the other its samples. So they are spooled, split and rolled up as
 * any series is. Schema version 2 is version 1 with such series, which its readers would take for
 * CPU time.
 */
#pragma once

#include <stdbool.h>

#define MEASURE_LABEL  "@measure" /* CPU time has none */
#define SAMPLES_SUFFIX "/samples"

enum { SCHEMA_WITH_CPU_ONLY = 1, SCHEMA_VERSION = 2 };

struct stored_measure {
    const char *name, *unit;
    /* An amount at the end of each interval, and not a sum over it. It is stored times the
     * interval's seconds, so that any window gives its mean. */
    bool is_level;
};

/* NULL if stores don't hold it. */
const struct stored_measure *stored_measure_named(const char *name);

/* "a, b, c". The caller frees it. */
char *stored_measure_names(void);
