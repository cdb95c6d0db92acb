/* Walks a unit's DIEs once, entering only those that can hold code. */
#include "symbols/dwarf/scopes.h"

#include <dwarf.h>
#include <inttypes.h>
#include <stdio.h>

#include "image/names.h"
#include "symbols/dwarf/naming.h"

enum { MAX_NESTING = 1024, RECENT_NAMES = 1024 };
enum { AT_GNU_DISCRIMINATOR = 0x2136 }; /* which <dwarf.h> lacks */

struct callee {
    const void *origin;
    uint32_t name, start_line;
};

struct walker {
    struct scope_sources from;
    struct unit_builder *builder;
    Dwarf *dwarf;
    Dwarf_CU *unit;
    bool is_c_family, is_assembly, damaged;
    /* Most inlined calls are of a few functions. A miss only stores a name twice. */
    struct callee recent[RECENT_NAMES];
};

/* Where in the tree a DIE is. */
struct place {
    uint32_t scope; /* the innermost with code, or SPAN_NONE */
    uint16_t depth;
    uint16_t fit; /* of the function to its lines */
    bool in_function;
};

/* The attributes that matter, from one pass. Those that are absent have no `valp`. */
struct attributes {
    Dwarf_Attribute low_pc, high_pc, ranges, origin, file, line, column, discriminator;
    bool is_declaration;
};

static int take_attribute(Dwarf_Attribute *attribute, void *context)
{
    struct attributes *found = context;
    switch (attribute->code) {
    case DW_AT_low_pc:
        found->low_pc = *attribute;
        break;
    case DW_AT_high_pc:
        found->high_pc = *attribute;
        break;
    case DW_AT_ranges:
        found->ranges = *attribute;
        break;
    case DW_AT_abstract_origin:
        found->origin = *attribute;
        break;
    case DW_AT_call_file:
        found->file = *attribute;
        break;
    case DW_AT_call_line:
        found->line = *attribute;
        break;
    case DW_AT_call_column:
        found->column = *attribute;
        break;
    case AT_GNU_DISCRIMINATOR:
        found->discriminator = *attribute;
        break;
    case DW_AT_declaration:
        found->is_declaration = true;
        return DWARF_CB_ABORT;
    default:
        break;
    }
    return DWARF_CB_OK;
}

static uint64_t number_of(Dwarf_Attribute *attribute)
{
    Dwarf_Word value;
    return attribute->valp && dwarf_formudata(attribute, &value) == 0 ? value : 0;
}

static void add_range(struct walker *walker, struct span span, uint64_t *entry)
{
    if (!is_live_code(walker->builder->code, span.start) || span.start >= span.end)
        return;
    usp_spans_add(&walker->builder->spans, span);
    if (*entry == UINT64_MAX)
        *entry = span.start;
}

/* Returns where the first range starts, which is the function's entry, or UINT64_MAX. */
static uint64_t add_ranges(struct walker *walker, Dwarf_Die *die, struct attributes *found,
                           struct span span)
{
    uint64_t entry = UINT64_MAX;
    if (found->low_pc.valp && found->high_pc.valp) {
        walker->damaged |= dwarf_formaddr(&found->low_pc, &span.start) != 0;
        if (dwarf_formaddr(&found->high_pc, &span.end) != 0)
            span.end = span.start + number_of(&found->high_pc);
        add_range(walker, span, &entry);
    } else if (found->ranges.valp) {
        struct ranges ranges = usp_ranges_open(die, &found->ranges, walker->from.split);
        while (usp_ranges_next(&ranges, &span.start, &span.end))
            add_range(walker, span, &entry);
        walker->damaged |= ranges.failed;
    }
    return entry;
}

static uint32_t add_name(struct walker *walker, struct bytes name)
{
    if (!name.size)
        return 0;
    uint32_t offset = usp_unit_builder_begin_string(walker->builder);
    buffer_append(&walker->builder->strings, name.data, name.size);
    buffer_append(&walker->builder->strings, "", 1);
    return offset;
}

/* The base name of one of the builder's paths, or "". Good until the next string is added. */
static const char *base_name_of(const struct walker *walker, uint32_t path)
{
    const struct buffer *strings = &walker->builder->strings;
    return path && !strings->failed ? basename((const char *)strings->data + path) : "";
}

static const char *file_named_by(struct walker *walker, Dwarf_Die *die, unsigned attribute)
{
    if (die->cu == walker->unit)
        return base_name_of(
            walker, usp_lines_file(walker->from.lines, usp_die_number(die, attribute, UINT64_MAX)));
    const char *path = dwarf_decl_file(die);
    return path ? basename(path) : "";
}

/* `length` is what asprintf returned for `made`. */
static uint32_t add_made_name(struct walker *walker, char *made, int length, const char *otherwise)
{
    if (length < 0)
        return add_name(walker, usp_choose_name(otherwise, NULL, false));
    uint32_t offset = add_name(walker, (struct bytes){(const uint8_t *)made, length});
    free(made);
    return offset;
}

static bool is_call_operator(const char *name)
{
    return strncmp(name, "operator()", strlen("operator()")) == 0;
}

/* "Class::member". A lambda's class has no name, and goes by where it is defined. */
static uint32_t add_member_name(struct walker *walker, Dwarf_Die *class, const char *member)
{
    const char *class_name = dwarf_diename(class);
    int line = 0, column = 0;
    char *name = NULL;
    int length = -1;
    if (class_name && class_name[0] != '<' && strncmp(class_name, "__lambda", 8) != 0) {
        length = asprintf(&name, "%s::%s", class_name, member);
    } else if (dwarf_decl_line(class, &line) == 0) {
        dwarf_decl_column(class, &column);
        bool is_lambda = is_call_operator(member) || strstr(member, "<lambda>");
        length = asprintf(&name, "{%s at %s:%d:%d}::%s", is_lambda ? "lambda" : "unnamed type",
                          file_named_by(walker, class, DW_AT_decl_file), line, column, member);
    }
    return add_made_name(walker, name, length, member);
}

/* With -g1 or -gline-tables-only, a call operator has no class and no line of its own. So it goes
 * by a line of its body: that of a call inlined into it, or else that of its entry. */
static uint32_t add_operator_name(struct walker *walker, Dwarf_Die *call, uint64_t entry,
                                  const char *member)
{
    const struct line_row *row =
        last_record_at(buffer_bytes(&walker->builder->rows), sizeof *row, entry);
    uint64_t line = row && entry != UINT64_MAX ? row->line : 0;
    const char *file = base_name_of(walker, row ? row->file : 0);
    Dwarf_Die inner;
    if (dwarf_child(call, &inner) == 0 && dwarf_tag(&inner) == DW_TAG_inlined_subroutine) {
        line = usp_die_number(&inner, DW_AT_call_line, 0);
        file = file_named_by(walker, &inner, DW_AT_call_file);
    }
    char *name = NULL;
    int length = line ? asprintf(&name, "{at %s:%" PRIu64 "}::%s", file, line, member) : -1;
    return add_made_name(walker, name, length, member);
}

static uint32_t add_inlined_name(struct walker *walker, Dwarf_Die *call, uint64_t entry,
                                 struct declaration declared)
{
    Dwarf_Die class;
    if (usp_class_of_bare_member(&declared, &class))
        return add_member_name(walker, &class, declared.name);
    if (declared.name && is_call_operator(declared.name))
        return add_operator_name(walker, call, entry, declared.name);
    return add_name(walker, usp_choose_name(declared.name, NULL, false));
}

static struct callee inlined_callee(struct walker *walker, Dwarf_Die *die, uint64_t entry,
                                    Dwarf_Attribute *reference)
{
    Dwarf_Die origin;
    if (!usp_die_follow(reference, &origin))
        origin = *die;
    size_t slot = (uintptr_t)origin.addr % RECENT_NAMES;
    if (walker->recent[slot].origin != origin.addr) {
        struct declaration declared = usp_die_declaration(&origin, walker->is_c_family);
        walker->recent[slot] = (struct callee){
            origin.addr, add_inlined_name(walker, die, entry, declared), declared.line};
    }
    return walker->recent[slot];
}

static uint32_t function_name(struct walker *walker, const char *declared, uint64_t entry)
{
    const struct named_range *symbol = NULL;
    if (!declared || !usp_name_is_mangled(declared))
        symbol = usp_tables_find_in(walker->from.tables, walker->from.symtab, entry);
    return add_name(walker, usp_choose_name(declared,
                                            symbol && symbol->start == entry ? symbol->name : NULL,
                                            walker->is_assembly));
}

/* Functions that the linker folded tie on their range, and only one of them has kept its lines.
 * That is the one declared nearest to the line at the entry. */
static uint16_t fit_to_lines(const struct walker *walker, uint64_t entry, uint64_t declared_line)
{
    const struct line_row *row =
        last_record_at(buffer_bytes(&walker->builder->rows), sizeof *row, entry);
    return row && row->line >= declared_line && row->line - declared_line < UINT16_MAX
               ? UINT16_MAX - (row->line - declared_line)
               : 0;
}

static struct scope inlined_call(struct walker *walker, Dwarf_Die *die, struct attributes *found,
                                 uint64_t entry, uint32_t caller)
{
    struct callee callee = inlined_callee(walker, die, entry, &found->origin);
    return (struct scope){
        .name = callee.name,
        .start_line = callee.start_line,
        .caller = caller,
        .call_file =
            found->file.valp ? usp_lines_file(walker->from.lines, number_of(&found->file)) : 0,
        .call_line = number_of(&found->line),
        .call_column = narrow_or_zero(number_of(&found->column)),
        .call_discriminator = narrow_or_zero(number_of(&found->discriminator)),
    };
}

/* Adds a function or an inlined call, and updates `place` for its children. False if they can hold
 * no code. */
static bool add_scope(struct walker *walker, Dwarf_Die *die, bool is_inlined, struct place *place)
{
    struct attributes found = {0};
    walker->damaged |= dwarf_getattrs(die, take_attribute, &found, 0) < 0;
    if (found.is_declaration)
        return false;
    struct buffer *scopes = &walker->builder->scopes, *spans = &walker->builder->spans;
    uint32_t number = BUFFER_COUNT(*scopes, struct scope);
    size_t first_span = BUFFER_COUNT(*spans, struct span);
    uint64_t entry = add_ranges(walker, die, &found, (struct span){.value = number});

    struct scope scope = {.caller = SPAN_NONE};
    place->in_function = true;
    if (is_inlined) {
        scope = inlined_call(walker, die, &found, entry, place->scope);
    } else if (entry != UINT64_MAX) {
        struct declaration declared = usp_die_declaration(die, walker->is_c_family);
        scope.name = function_name(walker, declared.name, entry);
        scope.start_line = declared.line;
        place->fit = fit_to_lines(walker, entry, declared.line);
    } else {
        /* It has no code itself, but gcc puts the functions of its local classes inside it. */
        place->scope = SPAN_NONE;
        return true;
    }
    for (size_t i = first_span; i < BUFFER_COUNT(*spans, struct span); i++)
        ((struct span *)spans->data)[i].rank = (uint32_t)place->fit << 16 | place->depth;
    buffer_append(scopes, &scope, sizeof scope);
    place->scope = number;
    return true;
}

static bool enter(struct walker *walker, Dwarf_Die *die, struct place *place)
{
    switch (dwarf_tag(die)) {
    case DW_TAG_subprogram:
        return add_scope(walker, die, false, place);
    case DW_TAG_inlined_subroutine:
        return place->scope != SPAN_NONE && add_scope(walker, die, true, place);
    case DW_TAG_namespace:
    case DW_TAG_module:
    case DW_TAG_lexical_block:
    case DW_TAG_try_block:
    case DW_TAG_catch_block:
        return true;
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
    case DW_TAG_enumeration_type:
    case DW_TAG_interface_type:
        return place->in_function || !walker->is_c_family;
    default:
        return false;
    }
}

/* Returns what follows the children, if it is known: dwarf_siblingof would read them all again. */
static uint8_t *walk_children(struct walker *walker, Dwarf_Die *parent, struct place place)
{
    Dwarf_Die die, next;
    int status = ++place.depth > MAX_NESTING ? -1 : dwarf_child(parent, &die);
    while (status == 0) {
        struct place inside = place;
        uint8_t *end = enter(walker, &die, &inside) ? walk_children(walker, &die, inside) : NULL;
        if (end) {
            if (!dwarf_die_addr_die(walker->dwarf, end, &next) || next.cu != die.cu)
                return NULL;
            if (*end == 0)
                return end + 1;
        } else if ((status = dwarf_siblingof(&die, &next)) > 0) {
            return next.addr ? (uint8_t *)next.addr + 1 : NULL;
        }
        die = next;
    }
    walker->damaged |= status < 0;
    return NULL;
}

/* C and C++ compilers define a member function outside its class, unless the class is local. */
static bool is_c_family(int language)
{
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11 || language == DW_LANG_C_plus_plus ||
           language == DW_LANG_C_plus_plus_11 || language == DW_LANG_C_plus_plus_14 ||
           language == DW_LANG_C_plus_plus_03;
}

bool usp_scopes_read(Dwarf_Die *unit, const struct scope_sources *sources)
{
    int language = (int)usp_die_number(unit, DW_AT_language, 0);
    struct walker walker = {
        .from = *sources,
        .builder = sources->lines->builder,
        .dwarf = dwarf_cu_getdwarf(unit->cu),
        .unit = unit->cu,
        .is_c_family = is_c_family(language),
        .is_assembly = language == DW_LANG_Mips_Assembler,
    };
    walk_children(&walker, unit, (struct place){.scope = SPAN_NONE});
    return !walker.damaged;
}
