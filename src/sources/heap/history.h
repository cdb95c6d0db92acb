/* The heap's size over time, from a look at every table now and then.
 *
 * Its memory is bounded: when it is full, every other moment goes, and looks come half as often.
 */
#pragma once

#include "sources/heap/sites.h"
#include "sources/heap/tables.h"

struct history {
    uint64_t start_ns, step_ns, due_ns;
    GPtrArray *moments;
};

struct history history_new(uint64_t start_ns);
void history_clear(struct history *history);

/* Adds a moment, if one is due. The processes must outlive the history. */
void history_look(struct history *history, const GPtrArray *running);

/* Fills in the profile's levels, with moments for the largest process's peak and for `end_ns`. The
 * processes have just been read. `named` has the profile's id for each of their stacks. */
void history_write(const struct history *history, const GPtrArray *processes, uint64_t end_ns,
                   const uint32_t *named, struct site_finder *finder, struct profile *profile);
