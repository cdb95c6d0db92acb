/* All that one compilation unit says about addresses, as one block with no pointers, so that the
 * same bytes serve in memory and in the cache:
 *
 *     header | line rows | edges, into the scopes | scopes | strings
 *
 * A string is an offset into the last part, where 0 means none. A look-up trusts no offset.
 */
#pragma once

#include <unspool/symbols.h>

#include "symbols/spans.h"

/* Holds from `address` up to the next row. A row with no file ends a run of code. */
struct __attribute__((packed, aligned(4))) line_row {
    uint64_t address;
    uint32_t file, line;
    uint16_t column, discriminator;
};

/* A function, or one inlined copy of a function with the place that called it. */
struct scope {
    uint32_t name, start_line;
    uint32_t caller; /* an earlier scope, or SPAN_NONE */
    uint32_t call_file, call_line;
    uint16_t call_column, call_discriminator;
};

struct unit_index {
    uint32_t rows_size, edges_size, scopes_size, strings_size;
};

/* Where a binary's code lies. Linkers point the debug info of code that they dropped outside it. */
struct code_bounds {
    uint64_t start, end;
};

static inline bool is_live_code(struct code_bounds code, uint64_t address)
{
    return address >= code.start && address < code.end;
}

/* Columns and discriminators that don't fit are left unknown. */
static inline uint16_t narrow_or_zero(uint64_t value)
{
    return value <= UINT16_MAX ? (uint16_t)value : 0;
}

struct unit_builder {
    struct code_bounds code;
    struct buffer rows, spans, scopes, strings;
};

/* Starts a string, to be appended to `strings` with its NUL. Returns its offset. */
uint32_t usp_unit_builder_begin_string(struct unit_builder *builder);

/* Empties the builder. Returns a block to free, or NULL if memory ran out. */
struct unit_index *usp_unit_builder_finish(struct unit_builder *builder);

struct bytes usp_unit_index_bytes(const struct unit_index *index);

/* NULL unless the bytes, aligned to 4, have the shape of an index. */
const struct unit_index *usp_unit_index_view(struct bytes bytes);

/* As unspool_symbols_lookup, but sets no `function`. With only a line, the chain has length 1. */
int usp_unit_index_lookup(const struct unit_index *index, uint64_t address,
                          struct unspool_location *locations, int size);
