/* A unit's functions and inlined calls, from one pass over its DIEs. */
#pragma once

#include "symbols/dwarf/lines.h"
#include "symbols/dwarf/ranges.h"
#include "symbols/tables/tables.h"

struct scope_sources {
    struct line_table *lines;         /* names files, and leads to the builder */
    const struct split_ranges *split; /* NULL unless the unit is split */
    struct tables *tables;
    enum table_kind symtab; /* the one in the same file as the DWARF */
};

/* If the DIEs are damaged, keeps what came before and returns false. */
bool usp_scopes_read(Dwarf_Die *unit, const struct scope_sources *sources);
