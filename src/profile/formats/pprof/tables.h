/* What a pprof file's samples point into: its strings, mappings, functions and locations, as a
 * profile's strings and frames.
 *
 * An invalid index or id gives an empty value and sets `fault`, so a caller can carry on,
 * and check once for each record.
 */
#pragma once

#include "profile/formats/pprof/pprof.h"

struct pprof_tables {
    const Pprof__Profile *file;
    struct profile *profile;
    const char *fault; /* how the file breaks the format's rules, or NULL */

    /* Private. */
    uint32_t *strings;
    struct pprof_index {
        void *const *messages; /* each starts with its id */
        size_t count;
        GHashTable *places; /* by id, plus one; NULL if each id is its place plus one */
    } mappings, functions, locations;
    uint32_t *names;                 /* by function, demangled */
    bool *is_dropped;                /* by frame; NULL if the file drops none */
    size_t *run_starts;              /* by location, and one more: where its frames are in `runs` */
    GArray *runs, *stack, *previous; /* of frames */
    size_t previous_depth;
};

void pprof_tables_init(struct pprof_tables *tables, const Pprof__Profile *file,
                       struct profile *profile);
void pprof_tables_clear(struct pprof_tables *tables);

/* The file's string at `index`, as the profile's id and as text. */
uint32_t pprof_string(struct pprof_tables *tables, uint64_t index);
const char *pprof_text(struct pprof_tables *tables, uint64_t index);

/* The record's frames, less those that the file says to drop. They last until the next call, and
 * stop soon after MAX_DEPTH. */
struct profile_stack pprof_stack(struct pprof_tables *tables, const Pprof__Sample *record);
