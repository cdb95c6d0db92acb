/* Which unit covers which addresses, as one block with no pointers:
 *
 *     count | units | edges, into the units
 */
#pragma once

#include "symbols/dwarf/sections.h"
#include "symbols/dwarf/unit_index.h"

struct unit_entry {
    uint64_t die_offset, size;
};

struct directory {
    const struct unit_entry *units;
    size_t count;
    struct bytes edges;
};

/* Fills `block`. If the list of units is damaged, keeps those before and returns false. */
bool usp_directory_build(Dwarf *dwarf, const struct dwarf_sections *sections,
                         struct code_bounds code, struct buffer *block);

/* False unless the bytes, aligned to 8, have the shape of a directory. */
bool usp_directory_view(struct directory *directory, struct bytes block);
