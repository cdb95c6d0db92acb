/* What a function in DWARF is called. */
#pragma once

#include "symbols/dwarf/sections.h"

struct declaration {
    const char *name; /* may be NULL */
    uint64_t line;
};

/* As dwarf_formref_die, but right for DWARF 5's references into a supplement too. */
bool usp_die_follow(Dwarf_Attribute *reference, Dwarf_Die *target);

/* From the DIE, and those that it is an instance or a definition of. */
struct declaration usp_die_declaration(Dwarf_Die *die);

/* Chooses between DWARF's name for a function and the symbol at its entry. Either may be NULL. The
 * result has no NUL. */
struct bytes usp_choose_name(const char *declared, const char *symbol, bool is_assembly);
