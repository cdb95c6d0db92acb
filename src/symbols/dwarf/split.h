/* Split DWARF: from a skeleton unit to its DIEs, in a .dwo file or in the binary's .dwp package.
 * A unit is used only if it has the skeleton's id. */
#pragma once

#include "symbols/dwarf/scopes.h"
#include "symbols/search.h"

/* A .dwo or .dwp file. Zeroed, it is closed. */
struct split_file {
    struct elf_file file;
    struct dwarf_sections sections;
    struct section unit_table; /* a package's .debug_cu_index */
};

struct split_sources {
    const struct search *search;
    const char *binary_path;
    const struct dwarf_sections *skeletons;
    struct split_file package;
};

struct split_unit {
    Dwarf_Die die;
    struct split_ranges ranges;
    struct split_file own_file;
    struct libdw libdw;
};

/* Opens BINARY.dwp, if there is one. */
void usp_split_open_package(struct split_sources *sources);
void usp_split_file_close(struct split_file *file);

/* Narrows a package's sections to one unit's share of them (DWARF 5, section 7.3.5). */
bool usp_split_narrow(struct dwarf_sections *sections, struct bytes unit_table, uint64_t id);

/* The name of the unit's .dwo file, or NULL if it is not a skeleton. */
const char *usp_split_name(Dwarf_Die *unit);

/* `unit` starts zeroed. Close it even if this fails. */
bool usp_split_unit_open(struct split_unit *unit, const struct split_sources *sources,
                         Dwarf_Die *skeleton);
void usp_split_unit_close(struct split_unit *unit);
