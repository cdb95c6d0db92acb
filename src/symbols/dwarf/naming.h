/* What a function in DWARF is called. */
#pragma once

#include "symbols/dwarf/sections.h"

struct declaration {
    const char *name; /* may be NULL */
    uint64_t line;
    Dwarf_Attribute object; /* a member function's `this`; has no `valp` for any other */
};

/* As dwarf_formref_die, but right for DWARF 5's references into a supplement too. */
bool usp_die_follow(Dwarf_Attribute *reference, Dwarf_Die *target);

/* From the DIE, and those that it is an instance or a definition of. */
struct declaration usp_die_declaration(Dwarf_Die *die, bool is_c_family);

/* The class of a member function that has only its bare name, which is all that gcc gives to one
 * of a lambda, a local class or an anonymous namespace. False for any other function. */
bool usp_class_of_bare_member(struct declaration *declared, Dwarf_Die *class);

/* Chooses between DWARF's name for a function and the symbol at its entry. Either may be NULL. The
 * result has no NUL. */
struct bytes usp_choose_name(const char *declared, const char *symbol, bool is_assembly);
