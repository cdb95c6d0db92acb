/* What the two halves of the pprof writer share: write.c has the header, and records.c the rest. */
#pragma once

#include "profile/formats/pprof/pprof.h"
#include "profile/sink.h"
#include "profile/views/waits.h"

struct writer {
    const struct profile *profile;
    struct sink *sink;
    GString *out; /* its text */
    struct interner *strings, *functions;
    struct interner *locations;  /* each a run of inlined frames and the one that holds them */
    uint32_t *location_of_frame; /* for runs of one frame; 0 until it is written */
    size_t width;                /* the number of measures */
    bool has_count_column, is_for_page;
    bool has_shared_frames, was_cut; /* the second is about the previous record */
    GArray *flat_stack;
    struct wait_places *wait_places; /* only for a page */
    uint64_t tick_us;
    struct interner *label_keys;
    GPtrArray *packed_labels; /* by key: a GString, which is part of a Sample */
    GArray *location_ids, *gaps, *counts, *weights; /* of one record */
};

#define APPEND_ONE(writer, field, item)                  \
    do {                                                 \
        Pprof__Profile part = PPROF__PROFILE__INIT;      \
        part.n_##field = 1;                              \
        part.field = (__typeof__(*part.field)[]){item};  \
        pprof_append_message((writer)->out, &part.base); \
    } while (0)

static inline uint64_t text_id(struct writer *writer, const char *text)
{
    return interner_add(writer->strings, text, strlen(text));
}

static inline uint64_t string_id(struct writer *writer, uint32_t string)
{
    return text_id(writer, profile_string(writer->profile, string));
}

/* Writes every sample, and each location and function when it is first used. */
void pprof_write_records(struct writer *writer);
