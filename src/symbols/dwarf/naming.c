/* Follows a DIE to its name, and weighs that against the symbol table's. */
#include "symbols/dwarf/naming.h"

#include <dwarf.h>

#include "image/names.h"

/* Real chains have three links: a copy, the abstract function, and its declaration in a class. */
enum { MAX_LINKS = 16 };

struct gathered {
    const char *name, *linkage_name;
    Dwarf_Word line;
    Dwarf_Attribute object, next;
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
    else if (code == DW_AT_object_pointer)
        found->object = *attribute;
    else if (code == DW_AT_abstract_origin || code == DW_AT_specification)
        found->next = *attribute;
    return DWARF_CB_OK;
}

struct declaration usp_die_declaration(Dwarf_Die *die, bool is_c_family)
{
    struct gathered found = {0};
    Dwarf_Die link = *die;
    for (int i = 0; i < MAX_LINKS; i++) {
        found.next.valp = NULL;
        dwarf_getattrs(&link, gather, &found, 0);
        if (!usp_die_follow(&found.next, &link))
            break;
    }
    /* A mangled name says more than the bare one, even in a scheme that we can't read. In C and C++
     * any other linkage name is an alias, such as glibc's __GI_ ones, that nobody wrote. */
    bool use_linkage = found.linkage_name &&
                       (!found.name || !is_c_family || usp_name_is_mangled(found.linkage_name));
    return (struct declaration){use_linkage ? found.linkage_name : found.name, found.line,
                                found.object};
}

/* Replaces a DIE by its type, without qualifiers. */
static bool go_to_type(Dwarf_Die *die)
{
    Dwarf_Attribute type;
    return dwarf_attr_integrate(die, DW_AT_type, &type) && usp_die_follow(&type, die) &&
           dwarf_peel_type(die, die) == 0;
}

bool usp_class_of_bare_member(struct declaration *declared, Dwarf_Die *class)
{
    return declared->name && !usp_name_is_mangled(declared->name) &&
           usp_die_follow(&declared->object, class) && go_to_type(class) &&
           dwarf_tag(class) == DW_TAG_pointer_type && go_to_type(class);
}

/* Leaves out the suffixes that a compiler gives its copies of a function, as in ".isra.0.cold". Any
 * other dot is a part of the name, as in Rust's older scheme and in gcc's coroutines. */
static struct bytes without_clone_suffix(const char *symbol)
{
    static const char *const kinds[] = {".cold",      ".isra.", ".part.",      ".constprop.",
                                        ".lto_priv.", ".llvm.", ".localalias", ".__uniq."};
    const char *dot = strchrnul(symbol, '.');
    for (; *dot; dot = strchrnul(dot + 1, '.')) {
        bool is_suffix = dot[1] && !dot[1 + strspn(dot + 1, "0123456789")];
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
            is_suffix |= strncmp(dot, kinds[i], strlen(kinds[i])) == 0;
        /* Rust spells "::" as "..", and a module may be called "cold". */
        if (is_suffix && dot[-1] != '.')
            break;
    }
    return (struct bytes){(const uint8_t *)symbol, dot - symbol};
}

static struct bytes whole(const char *text)
{
    return (struct bytes){(const uint8_t *)text, text ? strlen(text) : 0};
}

/* The symbol wins over a library's internal name (malloc, for __libc_malloc), and where it says
 * more (gcc gives local C++ functions no linkage name). Otherwise DWARF's name stays, since it goes
 * with the lines even where the linker folded functions. */
struct bytes usp_choose_name(const char *declared, const char *symbol, bool is_assembly)
{
    if (!symbol)
        return whole(declared);
    if (!declared || is_assembly)
        return whole(symbol);
    if (usp_name_is_mangled(symbol))
        return without_clone_suffix(symbol);
    size_t underscores = usp_name_underscores(declared);
    bool is_public =
        underscores && usp_name_underscores(symbol) <= underscores && !strchr(symbol, '.');
    return whole(is_public ? symbol : declared);
}
