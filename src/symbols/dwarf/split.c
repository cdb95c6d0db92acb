/* Finding a split unit, and giving it the parts that stay in the binary. */
#include "symbols/dwarf/split.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>

/* The columns of a package's table of units. */
enum { COLUMN_INFO = 1, COLUMN_ABBREV = 3, COLUMN_STR_OFFSETS = 6, COLUMN_RNGLISTS = 8 };

static bool open_file(struct split_file *split, const struct search *search, const char *beside,
                      const char *name)
{
    if (!usp_search_beside(search, beside, name, &split->file))
        return false;
    const struct elf *elf = &split->file.elf;
    for (size_t i = 0; i < DEBUG_SECTIONS; i++)
        usp_section_read(elf, usp_dwarf_section_name(i, true), &split->sections.of[i]);
    usp_section_read(elf, ".debug_cu_index", &split->unit_table);
    return true;
}

void usp_split_file_close(struct split_file *file)
{
    usp_dwarf_sections_free(&file->sections);
    free(file->unit_table.owned);
    usp_file_close(&file->file);
    *file = (struct split_file){0};
}

void usp_split_open_package(struct split_sources *sources)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.dwp", basename(sources->binary_path));
    open_file(&sources->package, sources->search, sources->binary_path, name);
}

bool usp_split_narrow(struct dwarf_sections *sections, struct bytes unit_table, uint64_t id)
{
    struct reader in = reader_over(unit_table);
    uint64_t version = read_unsigned(&in, 4), columns = read_unsigned(&in, 4);
    uint64_t units = read_unsigned(&in, 4), slots = read_unsigned(&in, 4);
    struct bytes ids = read_bytes(&in, slots * 8), rows = read_bytes(&in, slots * 4);
    struct bytes offsets = read_bytes(&in, (units + 1) * columns * 4);
    struct bytes sizes = read_bytes(&in, units * columns * 4);
    if (in.failed || columns > offsets.size)
        return false;

    uint64_t row = 0;
    for (uint64_t probe = 0; probe < slots; probe++) {
        uint64_t slot = (id + probe * (id >> 32 | 1)) & (slots - 1);
        uint64_t candidate = number_at(rows, slot, 4);
        if (!candidate || number_at(ids, slot, 8) == id) {
            row = candidate;
            break;
        }
    }
    for (uint64_t column = 0; row && column < columns; column++) {
        uint64_t kind = number_at(offsets, column, 4);
        enum dwarf_section section = kind == COLUMN_INFO                       ? DEBUG_INFO
                                     : kind == COLUMN_ABBREV                   ? DEBUG_ABBREV
                                     : kind == COLUMN_STR_OFFSETS              ? DEBUG_STR_OFFSETS
                                     : kind == COLUMN_RNGLISTS && version == 5 ? DEBUG_RNGLISTS
                                                                               : DEBUG_SECTIONS;
        if (section != DEBUG_SECTIONS)
            sections->of[section].bytes = bytes_slice(
                sections->of[section].bytes, number_at(offsets, row * columns + column, 4),
                number_at(sizes, (row - 1) * columns + column, 4));
    }
    return row;
}

const char *usp_split_name(Dwarf_Die *unit)
{
    const char *name = usp_die_string(unit, DW_AT_dwo_name);
    return name ? name : usp_die_string(unit, DW_AT_GNU_dwo_name);
}

static uint64_t id_of(Dwarf_CU *unit)
{
    uint64_t id = 0;
    dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL);
    return id;
}

static bool find_unit(struct split_unit *unit, const struct split_file *file,
                      const struct split_sources *sources, Dwarf_Die *skeleton)
{
    uint64_t id = id_of(skeleton->cu);
    struct dwarf_sections view = file->sections;
    if (!file->file.path ||
        (file->unit_table.bytes.size && !usp_split_narrow(&view, file->unit_table.bytes, id)))
        return false;
    /* Start the shared sections where this unit's share does, since libdw will count from 0. */
    uint64_t addresses =
        usp_die_number(skeleton, DW_AT_addr_base, usp_die_number(skeleton, DW_AT_GNU_addr_base, 0));
    view.of[DEBUG_ADDR].bytes = bytes_from(sources->skeletons->of[DEBUG_ADDR].bytes, addresses);
    view.of[DEBUG_RANGES].bytes = bytes_from(sources->skeletons->of[DEBUG_RANGES].bytes,
                                             usp_die_number(skeleton, DW_AT_GNU_ranges_base, 0));
    unit->ranges.addresses = view.of[DEBUG_ADDR].bytes;
    unit->ranges.pairs = view.of[DEBUG_RANGES].bytes;
    unit->ranges.lists = view.of[DEBUG_RNGLISTS].bytes;

    if (usp_libdw_open(&unit->libdw, &view, true))
        for (Dwarf_CU *each = NULL;
             dwarf_get_units(unit->libdw.dwarf, each, &each, NULL, NULL, &unit->die, NULL) == 0;)
            if (id_of(each) == id && dwarf_tag(&unit->die) == DW_TAG_compile_unit)
                return true;
    return false;
}

static bool find_in_own_file(struct split_unit *unit, const struct split_sources *sources,
                             Dwarf_Die *skeleton, const char *name)
{
    usp_split_unit_close(unit);
    return open_file(&unit->own_file, sources->search, sources->binary_path, name) &&
           find_unit(unit, &unit->own_file, sources, skeleton);
}

bool usp_split_unit_open(struct split_unit *unit, const struct split_sources *sources,
                         Dwarf_Die *skeleton)
{
    Dwarf_Attribute low_pc;
    dwarf_formaddr(dwarf_attr(skeleton, DW_AT_low_pc, &low_pc), &unit->ranges.base_address);
    const char *name = usp_split_name(skeleton);
    const char *directory = usp_die_string(skeleton, DW_AT_comp_dir);
    char as_built[PATH_MAX];
    snprintf(as_built, sizeof as_built, "%s/%s", directory ? directory : ".", name);
    return find_unit(unit, &sources->package, sources, skeleton) ||
           find_in_own_file(unit, sources, skeleton, as_built) ||
           find_in_own_file(unit, sources, skeleton, name) ||
           find_in_own_file(unit, sources, skeleton, basename(name));
}

void usp_split_unit_close(struct split_unit *unit)
{
    usp_libdw_close(&unit->libdw);
    usp_split_file_close(&unit->own_file);
}
