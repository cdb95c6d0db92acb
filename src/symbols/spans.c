/* Flattening nested address ranges. */
#include "symbols/spans.h"

void usp_spans_add(struct buffer *spans, struct span span)
{
    if (span.start >= span.end)
        return;
    /* Two halves of a range would each pass for the inner of a range that crosses their seam. */
    struct span *last = spans->size ? (struct span *)((char *)spans->data + spans->size) - 1 : NULL;
    if (last && last->value == span.value && last->end == span.start)
        last->end = span.end;
    else
        buffer_append(spans, &span, sizeof span);
}

static int winner_last(const void *left, const void *right)
{
    const struct span *a = left, *b = right;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->value < b->value) - (a->value > b->value);
}

static bool is_sorted_by_start(const struct span *spans, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (spans[i].start < spans[i - 1].start)
            return false;
    return true;
}

/* With qsort, a symbol table would be most of what a batch costs. This passes over only the bytes
 * in which the starts differ. */
static void radix_sort_by_start(struct buffer *spans, size_t count)
{
    struct buffer spare = {0};
    if (!buffer_reserve(&spare, spans->size)) {
        spans->failed = true;
        spans->size = 0;
        return;
    }
    spare.size = spans->size;
    uint64_t varying = 0;
    for (const struct span *all = spans->data, *each = all; each < all + count; each++)
        varying |= each->start ^ all->start;

    for (unsigned shift = 0; shift < 64; shift += 8) {
        if (!(uint8_t)(varying >> shift))
            continue;
        struct span *from = spans->data, *to = spare.data;
        size_t places[UINT8_MAX + 2] = {0};
        for (size_t i = 0; i < count; i++)
            places[(uint8_t)(from[i].start >> shift) + 1]++;
        for (size_t digit = 0; digit < UINT8_MAX; digit++)
            places[digit + 1] += places[digit];
        for (size_t i = 0; i < count; i++)
            to[places[(uint8_t)(from[i].start >> shift)]++] = from[i];
        struct buffer sorted = spare;
        spare = *spans;
        *spans = sorted;
    }
    buffer_free(&spare);
}

void usp_spans_sort(struct buffer *spans)
{
    if (!spans->failed && !is_sorted_by_start(spans->data, BUFFER_COUNT(*spans, struct span)))
        radix_sort_by_start(spans, BUFFER_COUNT(*spans, struct span));
    struct span *all = spans->data;
    size_t count = BUFFER_COUNT(*spans, *all);
    for (size_t first = 0, next = 0; first < count; first = next) {
        while (next < count && all[next].start == all[first].start)
            next++;
        if (next - first > 1)
            qsort(all + first, next - first, sizeof *all, winner_last);
    }
}

static void add_edge(struct buffer *edges, uint64_t start, uint32_t value)
{
    struct edge *last = edges->size ? (struct edge *)((char *)edges->data + edges->size) - 1 : NULL;
    if (last && last->start == start)
        last->value = value;
    else if (!last || last->value != value)
        buffer_append(edges, &(struct edge){start, value}, sizeof *last);
}

void usp_spans_flatten(struct buffer *spans)
{
    usp_spans_sort(spans);
    struct buffer edges = {.failed = spans->failed};
    /* The spans that are open form a stack, kept in the part of the array already read. */
    struct span *all = spans->data;
    size_t count = BUFFER_COUNT(*spans, struct span), open = 0;
    for (size_t i = 0; i <= count; i++) {
        while (open && (i == count || all[open - 1].end <= all[i].start)) {
            uint64_t end = all[open - 1].end;
            while (open && all[open - 1].end <= end)
                open--;
            add_edge(&edges, end, open ? all[open - 1].value : SPAN_NONE);
        }
        if (i < count) {
            add_edge(&edges, all[i].start, all[i].value);
            all[open++] = all[i];
        }
    }
    buffer_free(spans);
    *spans = edges;
}
