/* Address ranges that may nest, flattened so that one binary search finds the innermost. */
#pragma once

#include "symbols/buffer.h"

#define SPAN_NONE UINT32_MAX

/* Of equal ranges, the highest rank wins, and then the lowest value. */
struct span {
    uint64_t start, end;
    uint32_t value, rank;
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

static inline uint64_t record_start(const uint8_t *record)
{
    uint64_t start;
    memcpy(&start, record, sizeof start);
    return start;
}

/* Among sorted records that each begin with a 64-bit address, the last that is not past `address`,
 * or NULL. */
static inline const void *last_record_at(struct bytes records, size_t size, uint64_t address)
{
    size_t count = records.size / size;
    if (!count || record_start(records.data) > address)
        return NULL;
    /* The time goes in waiting for memory, so probe three places at once, and never branch. */
    const uint8_t *low = records.data;
    while (count >= 4) {
        size_t quarter = count / 4, stride = quarter * size;
        low += stride * ((record_start(low + stride) <= address) +
                         (record_start(low + 2 * stride) <= address) +
                         (record_start(low + 3 * stride) <= address));
        count -= 3 * quarter;
    }
    size_t middle = count / 2, last = count - 1;
    return low + size * (middle * (record_start(low + middle * size) <= address) +
                         (last - middle) * (record_start(low + last * size) <= address));
}

static inline uint32_t edges_value_at(struct bytes edges, uint64_t address)
{
    const struct edge *edge = last_record_at(edges, sizeof *edge, address);
    return edge ? edge->value : SPAN_NONE;
}
