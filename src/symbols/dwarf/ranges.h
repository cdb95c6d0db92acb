/* The list of address ranges that a DIE's DW_AT_ranges leads to.
 *
 * libdw reads it, but for a split unit. That one's list counts from its skeleton's base address,
 * which libdw knows only if it has opened the .dwo file by itself.
 */
#pragma once

#include "symbols/dwarf/sections.h"

/* What a split unit's lists need. Each section starts at the unit's share of it. */
struct split_ranges {
    uint64_t base_address;
    struct bytes addresses; /* .debug_addr */
    struct bytes pairs;     /* DWARF 4's .debug_ranges */
    struct bytes lists;     /* DWARF 5's .debug_rnglists.dwo */
};

struct ranges {
    Dwarf_Die *die;
    const struct split_ranges *split;
    struct reader list; /* in a split unit */
    ptrdiff_t position; /* in any other */
    Dwarf_Addr base;
    bool failed;
};

/* `split` is NULL unless the unit is split. */
struct ranges usp_ranges_open(Dwarf_Die *die, Dwarf_Attribute *attribute,
                              const struct split_ranges *split);

/* False at the end of the list, or if it has failed. A range may be empty. */
bool usp_ranges_next(struct ranges *ranges, uint64_t *start, uint64_t *end);
