/* A binary's DWARF, indexed one unit at a time as addresses ask for it.
 *
 * 1. A unit is indexed once: it is then kept in memory, and in the cache for later runs.
 * 2. While the cache has every unit that is asked for, the DWARF itself is never touched.
 * 3. A look-up in a unit that is ready takes no lock.
 */
#pragma once

#include "symbols/dwarf/reader.h"

struct dwarf_index;

/* NULL if there is nothing to read. */
struct dwarf_index *usp_index_open(const struct dwarf_origin *origin);
void usp_index_close(struct dwarf_index *index);

size_t usp_index_unit_count(const struct dwarf_index *index);

void usp_index_prepare(struct dwarf_index *index, const uint64_t *addresses, size_t count);

/* As usp_unit_index_lookup. */
int usp_index_lookup(struct dwarf_index *index, uint64_t address,
                     struct unspool_location *locations, int size);
