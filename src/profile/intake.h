/* The limits on input. docs/formats.md states them. */
#pragma once

#include "profile/profile.h"

enum {
    MAX_FILE_SIZE = 1 << 30, /* also after decompression */
    MAX_SAMPLES = 50000000,
    MAX_FRAMES = 250000000, /* over all stacks */
    MAX_DEPTH = 1000000,
};

/* Running totals for one file. Start from {0}. */
struct intake {
    uint64_t samples, frames;
    uint64_t count, weight; /* these stay within int64_t, so no later sum can overflow */
};

/* Each fails once a limit is passed. Call before allocating. */
bool intake_stack(struct intake *intake, uint64_t depth, GError **error);
bool intake_samples(struct intake *intake, uint64_t samples, GError **error);
bool intake_values(struct intake *intake, const struct profile_value *values, size_t count,
                   GError **error);

/* Sets an ERROR_INVALID. Returns false. */
bool intake_refuse(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
