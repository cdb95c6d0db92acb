/* A pprof file's sample types and values, as a profile's measures and values. */
#pragma once

#include "profile/formats/pprof/tables.h"

struct pprof_columns {
    const Pprof__Profile *file;
    struct profile *profile;
    struct pprof_column {
        size_t weight, count; /* indexes into a record's values; the second may be SIZE_MAX */
        uint64_t scale;       /* from the file's unit to ours */
        uint64_t period;      /* in our unit; 0 if the event has another unit */
        uint64_t count_step;  /* how much of the count column is one sample */
        uint64_t heap_period; /* if not 0, the count column estimates objects; bytes come next */
    } of[PROFILE_MAX_MEASURES];
};

/* Declares the file's measures. Shows `wanted` if it is one, and otherwise the file's default. */
bool pprof_columns_init(struct pprof_columns *columns, struct pprof_tables *tables,
                        const char *wanted, GError **error);

/* Fills in a value for each measure. One of the wrong sign is an error in the shown measure. In any
 * other, it leaves the profile with the shown measure alone. */
bool pprof_columns_read(struct pprof_columns *columns, const Pprof__Sample *record, bool baseline,
                        struct profile_value *values, GError **error);
