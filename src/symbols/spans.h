/* Address ranges that may nest, flattened so that one binary search finds the innermost. */
#pragma once

#include "symbols/buffer.h"

#define SPAN_NONE UINT32_MAX

/* Of equal ranges, the deepest wins, and then the one with the lowest value. */
struct span {
    uint64_t start, end;
    uint32_t value, depth;
};

/* `value` holds from `start` up to the next edge. */
struct __attribute__((packed, aligned(4))) edge {
    uint64_t start;
    uint32_t value;
};

/* Appends to a buffer of spans, unless the range is empty. */
void usp_spans_add(struct buffer *spans, struct span span);

/* Sorts a buffer of spans: by start, and the outer before the inner. */
void usp_spans_sort(struct buffer *spans);

/* Turns a buffer of spans into a buffer of edges. */
void usp_spans_flatten(struct buffer *spans);

/* Among sorted records that each begin with a 64-bit address, the last that is not past `address`,
 * or NULL. */
static inline const void *last_record_at(struct bytes records, size_t size, uint64_t address)
{
    size_t count = records.size / size;
    if (!count)
        return NULL;
    const uint8_t *low = records.data;
    uint64_t start;
    while (count > 1) {
        size_t half = count / 2;
        memcpy(&start, low + half * size, sizeof start);
        low += (half * size) & -(size_t)(start <= address); /* a branch would miss half the time */
        count -= half;
    }
    memcpy(&start, low, sizeof start);
    return start <= address ? low : NULL;
}

static inline uint32_t edges_value_at(struct bytes edges, uint64_t address)
{
    const struct edge *edge = last_record_at(edges, sizeof *edge, address);
    return edge ? edge->value : SPAN_NONE;
}
