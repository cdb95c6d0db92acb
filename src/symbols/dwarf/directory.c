/* Lists the units that have code. .debug_aranges is the quick way, but clang leaves its units out
 * of it, so the rest are asked one by one. */
#include "symbols/dwarf/directory.h"

#include <dwarf.h>

struct unit_header {
    uint64_t offset; /* first, for last_record_at */
    struct unit_entry entry;
    bool is_listed; /* in .debug_aranges */
};

struct lister {
    struct code_bounds code;
    struct buffer headers, spans;
};

static void add_range(struct lister *lister, const struct unit_header *unit, uint64_t start,
                      uint64_t end)
{
    uint32_t number = unit - (const struct unit_header *)lister->headers.data;
    /* Not joined to its neighbour: units that share an inline function must tie on it. */
    if (is_live_code(lister->code, start) && start < end)
        buffer_append(&lister->spans, &(struct span){start, end, number, 0}, sizeof(struct span));
}

static bool read_headers(struct lister *lister, Dwarf *dwarf, size_t section_size)
{
    Dwarf_Off offset = 0, next;
    size_t header_size;
    while (dwarf_next_unit(dwarf, offset, &next, &header_size, NULL, NULL, NULL, NULL, NULL,
                           NULL) == 0 &&
           next > offset) {
        struct unit_header unit = {offset, {offset + header_size, next - offset}, false};
        buffer_append(&lister->headers, &unit, sizeof unit);
        offset = next;
    }
    return offset == section_size;
}

/* libdw's reader would not say which units are listed with no code, and most of libc's are. */
static void read_aranges(struct lister *lister, struct bytes section)
{
    for (struct reader sets = reader_over(section); sets.left;) {
        size_t offset_size;
        struct reader set = read_record(&sets, &offset_size);
        uint64_t version = read_unsigned(&set, 2), offset = read_unsigned(&set, offset_size);
        uint64_t address_and_segment_size = read_unsigned(&set, 2);
        read_bytes(&set, offset_size); /* pads the header to a multiple of 16 */
        struct unit_header *unit = (struct unit_header *)last_record_at(
            buffer_bytes(&lister->headers), sizeof *unit, offset);
        if (set.failed || version != 2 || address_and_segment_size != 8 || !unit ||
            unit->offset != offset)
            continue;
        unit->is_listed = true;
        while (set.left) {
            uint64_t start = read_unsigned(&set, 8);
            add_range(lister, unit, start, start + read_unsigned(&set, 8));
        }
    }
}

static bool ask_unit(struct lister *lister, Dwarf *dwarf, const struct unit_header *unit)
{
    Dwarf_Die die;
    if (!dwarf_offdie(dwarf, unit->entry.die_offset, &die))
        return false;
    Dwarf_Addr base, start, end;
    ptrdiff_t next = 0;
    while ((next = dwarf_ranges(&die, next, &base, &start, &end)) > 0)
        add_range(lister, unit, start, end);
    return next == 0;
}

bool usp_directory_build(Dwarf *dwarf, const struct dwarf_sections *sections,
                         struct code_bounds code, struct buffer *block)
{
    struct lister lister = {.code = code};
    bool is_whole = read_headers(&lister, dwarf, sections->of[DEBUG_INFO].bytes.size);
    read_aranges(&lister, sections->of[DEBUG_ARANGES].bytes);

    const struct unit_header *units = lister.headers.data;
    uint64_t count = BUFFER_COUNT(lister.headers, *units);
    buffer_append(block, &count, sizeof count);
    for (size_t i = 0; i < count; i++) {
        if (!units[i].is_listed)
            is_whole &= ask_unit(&lister, dwarf, &units[i]);
        buffer_append(block, &units[i].entry, sizeof units[i].entry);
    }
    usp_spans_flatten(&lister.spans);
    buffer_append(block, lister.spans.data, lister.spans.size);
    block->failed |= lister.headers.failed || lister.spans.failed;
    buffer_free(&lister.headers);
    buffer_free(&lister.spans);
    return is_whole;
}

bool usp_directory_view(struct directory *directory, struct bytes block)
{
    struct reader in = reader_over(block);
    uint64_t count = read_unsigned(&in, 8);
    if (in.failed || count > in.left / sizeof(struct unit_entry))
        return false;
    directory->count = count;
    directory->units = (const void *)read_bytes(&in, count * sizeof(struct unit_entry)).data;
    directory->edges = read_bytes(&in, in.left);
    return true;
}
