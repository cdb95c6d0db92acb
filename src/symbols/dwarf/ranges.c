/* Range lists (DWARF 5, sections 2.17.3 and 7.28). */
#include "symbols/dwarf/ranges.h"

#include <dwarf.h>

enum { ADDRESS_SIZE = 8, LISTS_HEADER_SIZE = 8 /* after its length */ };

static struct bytes list_by_index(struct bytes lists, uint64_t index)
{
    struct reader section = reader_over(lists);
    size_t offset_size;
    struct reader table = read_record(&section, &offset_size);
    read_bytes(&table, LISTS_HEADER_SIZE);
    struct bytes offsets = read_bytes(&table, table.left);
    uint64_t offset = number_at(offsets, index, offset_size);
    return offset ? bytes_from(offsets, offset) : (struct bytes){0};
}

struct ranges usp_ranges_open(Dwarf_Die *die, Dwarf_Attribute *attribute,
                              const struct split_ranges *split)
{
    struct ranges ranges = {.die = die, .split = split};
    Dwarf_Word value;
    if (split && dwarf_formudata(attribute, &value) == 0) {
        ranges.base = split->base_address;
        ranges.list =
            reader_over(attribute->form == DW_FORM_rnglistx
                            ? list_by_index(split->lists, value)
                            : bytes_from(split->lists.size ? split->lists : split->pairs, value));
    }
    return ranges;
}

static uint64_t read_indexed_address(struct ranges *ranges)
{
    return number_at(ranges->split->addresses, read_uleb128(&ranges->list), ADDRESS_SIZE);
}

/* A split unit has no relocations, so its entries never hold an address. */
static bool next_entry(struct ranges *ranges, uint64_t *start, uint64_t *end)
{
    struct reader *in = &ranges->list;
    uint8_t kind;
    while ((kind = read_u8(in)) == DW_RLE_base_addressx)
        ranges->base = read_indexed_address(ranges);
    if (kind == DW_RLE_offset_pair) {
        *start = ranges->base + read_uleb128(in);
        *end = ranges->base + read_uleb128(in);
    } else if (kind == DW_RLE_startx_endx || kind == DW_RLE_startx_length) {
        *start = read_indexed_address(ranges);
        *end =
            kind == DW_RLE_startx_endx ? read_indexed_address(ranges) : *start + read_uleb128(in);
    } else if (kind != DW_RLE_end_of_list) {
        reader_fail(in);
    }
    return kind != DW_RLE_end_of_list;
}

static bool next_pair(struct ranges *ranges, uint64_t *start, uint64_t *end)
{
    uint64_t first;
    while ((first = read_unsigned(&ranges->list, ADDRESS_SIZE)) == UINT64_MAX)
        ranges->base = read_unsigned(&ranges->list, ADDRESS_SIZE);
    uint64_t second = read_unsigned(&ranges->list, ADDRESS_SIZE);
    *start = ranges->base + first;
    *end = ranges->base + second;
    return first || second;
}

bool usp_ranges_next(struct ranges *ranges, uint64_t *start, uint64_t *end)
{
    if (!ranges->split) {
        ranges->position = dwarf_ranges(ranges->die, ranges->position, &ranges->base, start, end);
        ranges->failed = ranges->position < 0;
        return ranges->position > 0;
    }
    bool found =
        ranges->split->lists.size ? next_entry(ranges, start, end) : next_pair(ranges, start, end);
    ranges->failed = ranges->list.failed;
    return found && !ranges->failed;
}
