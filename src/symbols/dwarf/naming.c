/* Follows a DIE to its name, and weighs that against the symbol table's. */
#include "symbols/dwarf/naming.h"

#include <dwarf.h>

#include "image/names.h"

/* Real chains have three links: a copy, the abstract function, and its declaration in a class. */
enum { MAX_LINKS = 16 };

struct gathered {
    const char *name, *linkage_name;
    Dwarf_Word line;
    Dwarf_Attribute next;
};

bool usp_die_follow(Dwarf_Attribute *reference, Dwarf_Die *target)
{
    /* libdw looks for these in the wrong file. GNU's form means the same, in 32-bit DWARF. */
    Dwarf_Attribute as_gnu = *reference;
    if (as_gnu.form == DW_FORM_ref_sup4 || as_gnu.form == DW_FORM_ref_sup8)
        as_gnu.form = DW_FORM_GNU_ref_alt;
    return reference->valp && dwarf_formref_die(&as_gnu, target);
}

static int gather(Dwarf_Attribute *attribute, void *context)
{
    struct gathered *found = context;
    unsigned code = attribute->code;
    if (code == DW_AT_name && !found->name)
        found->name = dwarf_formstring(attribute);
    else if ((code == DW_AT_linkage_name || code == DW_AT_MIPS_linkage_name) &&
             !found->linkage_name)
        found->linkage_name = dwarf_formstring(attribute);
    else if (code == DW_AT_decl_line && !found->line)
        dwarf_formudata(attribute, &found->line);
    else if (code == DW_AT_abstract_origin || code == DW_AT_specification)
        found->next = *attribute;
    return DWARF_CB_OK;
}

struct declaration usp_die_declaration(Dwarf_Die *die)
{
    struct gathered found = {0};
    Dwarf_Die link = *die;
    for (int i = 0; i < MAX_LINKS; i++) {
        found.next.valp = NULL;
        dwarf_getattrs(&link, gather, &found, 0);
        if (!usp_die_follow(&found.next, &link))
            break;
    }
    /* A mangled name says more than the bare one. Any other linkage name is an alias, such as
     * glibc's __GI_ ones, that nobody wrote. */
    bool use_linkage =
        found.linkage_name && (!found.name || usp_name_is_mangled(found.linkage_name));
    return (struct declaration){use_linkage ? found.linkage_name : found.name, found.line};
}

static struct bytes up_to(const char *text, const char *stops)
{
    return (struct bytes){(const uint8_t *)text, text ? strcspn(text, stops) : 0};
}

/* The symbol wins over a library's internal name (malloc, for __libc_malloc), and where it says
 * more (gcc gives local C++ functions no linkage name). Otherwise DWARF's name stays, since it goes
 * with the lines even where the linker folded functions. */
struct bytes usp_choose_name(const char *declared, const char *symbol, bool is_assembly)
{
    if (!symbol)
        return up_to(declared, "");
    if (!declared || is_assembly)
        return up_to(symbol, "");
    if (usp_name_is_mangled(symbol)) {
        /* Leave out a compiler's ".isra.0". Rust's older scheme has dots of its own. */
        return up_to(symbol, strchr(symbol, '$') || strstr(symbol, "..") ? "" : ".");
    }
    size_t underscores = usp_name_underscores(declared);
    bool is_public =
        underscores && usp_name_underscores(symbol) <= underscores && !strchr(symbol, '.');
    return up_to(is_public ? symbol : declared, "");
}
