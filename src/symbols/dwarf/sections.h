/* The DWARF sections that naming needs, and libdw opened over them.
 *
 * libdw never sees a real file. So it has nothing to decompress, any number of threads can each
 * have a libdw of their own over the same bytes, and it follows no path that a binary names.
 */
#pragma once

#include <elfutils/libdw.h>

#include "symbols/section.h"

/* The usual largest come first, so that threads start on those. */
enum dwarf_section {
    DEBUG_INFO,
    DEBUG_STR,
    DEBUG_LINE,
    DEBUG_ABBREV,
    DEBUG_RANGES,
    DEBUG_RNGLISTS,
    DEBUG_ARANGES,
    DEBUG_LINE_STR,
    DEBUG_STR_OFFSETS,
    DEBUG_ADDR,
    DEBUG_SECTIONS,
};

struct dwarf_sections {
    struct section of[DEBUG_SECTIONS];
};

/* ".debug_info", or for split DWARF ".debug_info.dwo". */
const char *usp_dwarf_section_name(enum dwarf_section section, bool is_split);

void usp_dwarf_sections_free(struct dwarf_sections *sections);

/* An entry of a table of numbers that are `size` bytes each, or 0 if there is none. */
static inline uint64_t number_at(struct bytes table, uint64_t index, size_t size)
{
    struct reader reader = reader_over(bytes_from(table, index * size));
    return read_unsigned(&reader, size);
}

/* DWARF's initial length: returns the record that it measures, and the size of offsets in it. */
static inline struct reader read_record(struct reader *in, size_t *offset_size)
{
    uint64_t length = read_unsigned(in, 4);
    *offset_size = length == UINT32_MAX ? 8 : 4;
    return reader_over(read_bytes(in, *offset_size == 8 ? read_unsigned(in, 8) : length));
}

/* It must not move while open. */
struct libdw {
    Dwarf *dwarf;
    Elf *elf;
    struct {
        Elf64_Ehdr header;
        Elf64_Shdr sections[DEBUG_SECTIONS + 2];
        char names[DEBUG_SECTIONS * 24];
    } shell;
};

/* The bytes must outlive it. Close it even if this fails. */
bool usp_libdw_open(struct libdw *libdw, const struct dwarf_sections *sections, bool is_split);

/* Accepts one that is zeroed or closed. */
void usp_libdw_close(struct libdw *libdw);

/* The value of a DIE's own attribute, or NULL or `otherwise`. */
const char *usp_die_string(Dwarf_Die *die, unsigned attribute);
uint64_t usp_die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise);
