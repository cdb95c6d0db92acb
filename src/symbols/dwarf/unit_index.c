/* Packing a unit's index, and looking up in it. */
#include "symbols/dwarf/unit_index.h"

uint32_t usp_unit_builder_begin_string(struct unit_builder *builder)
{
    if (!builder->strings.size)
        buffer_append(&builder->strings, "", 1);
    return builder->strings.size;
}

struct unit_index *usp_unit_builder_finish(struct unit_builder *builder)
{
    usp_unit_builder_begin_string(builder);
    usp_spans_flatten(&builder->spans);
    struct buffer *parts[] = {&builder->rows, &builder->spans, &builder->scopes, &builder->strings};
    struct unit_index header = {parts[0]->size, parts[1]->size, parts[2]->size, parts[3]->size};

    struct buffer block = {0};
    buffer_reserve(&block, usp_unit_index_bytes(&header).size);
    buffer_append(&block, &header, sizeof header);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        block.failed |= parts[i]->failed || parts[i]->size > UINT32_MAX;
        buffer_append(&block, parts[i]->data, parts[i]->size);
        buffer_free(parts[i]);
    }
    if (block.failed)
        buffer_free(&block);
    return block.data;
}

struct bytes usp_unit_index_bytes(const struct unit_index *index)
{
    return (struct bytes){(const uint8_t *)index, sizeof *index + index->rows_size +
                                                      index->edges_size + index->scopes_size +
                                                      index->strings_size};
}

const struct unit_index *usp_unit_index_view(struct bytes bytes)
{
    const struct unit_index *index = (const struct unit_index *)bytes.data;
    bool is_whole = bytes.size > sizeof *index && usp_unit_index_bytes(index).size == bytes.size &&
                    (index->rows_size | index->edges_size) % 4 == 0 && !bytes.data[bytes.size - 1];
    return is_whole ? index : NULL;
}

static const char *string_at(struct bytes strings, uint32_t offset)
{
    return offset && offset < strings.size ? (const char *)strings.data + offset : NULL;
}

int usp_unit_index_lookup(const struct unit_index *index, uint64_t address,
                          struct unspool_location *locations, int size)
{
    struct bytes rows = {(const uint8_t *)(index + 1), index->rows_size};
    struct bytes edges = {rows.data + rows.size, index->edges_size};
    const struct scope *scopes = (const struct scope *)(edges.data + edges.size);
    struct bytes strings = {(const uint8_t *)scopes + index->scopes_size, index->strings_size};

    struct unspool_location place = {0};
    const struct line_row *row = last_record_at(rows, sizeof *row, address);
    if (row && row->file)
        place = (struct unspool_location){.file = string_at(strings, row->file),
                                          .line = row->line,
                                          .column = row->column,
                                          .discriminator = row->discriminator};
    int length = 0;
    uint32_t limit = index->scopes_size / sizeof *scopes;
    for (uint32_t at = edges_value_at(edges, address); at < limit; at = scopes[at].caller) {
        place.linkage_name = string_at(strings, scopes[at].name);
        place.start_line = scopes[at].start_line;
        if (length < size)
            locations[length] = place;
        length++;
        place = (struct unspool_location){.file = string_at(strings, scopes[at].call_file),
                                          .line = scopes[at].call_line,
                                          .column = scopes[at].call_column,
                                          .discriminator = scopes[at].call_discriminator};
        limit = at;
    }
    if (length || !place.file)
        return length;
    if (size > 0)
        locations[0] = place;
    return 1;
}
