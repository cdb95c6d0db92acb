/* Arithmetic on sorted runs of addresses. */
#include "inspect/spans.h"

GArray *spans_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct span));
}

void spans_add(GArray *spans, uint64_t start, uint64_t end)
{
    struct span span = {start, end};
    if (start < end)
        g_array_append_val(spans, span);
}

static int by_start(const void *a, const void *b)
{
    const struct span *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

void spans_sort(GArray *spans)
{
    g_array_sort(spans, by_start);
}

void spans_merge(GArray *spans)
{
    spans_sort(spans);
    size_t kept = 0;
    for (size_t i = 0; i < spans->len; i++) {
        struct span next = SPAN_AT(spans, i);
        if (kept && next.start <= SPAN_AT(spans, kept - 1).end)
            SPAN_AT(spans, kept - 1).end = MAX(SPAN_AT(spans, kept - 1).end, next.end);
        else
            SPAN_AT(spans, kept++) = next;
    }
    g_array_set_size(spans, kept);
}

uint64_t spans_size(const GArray *spans)
{
    return spans_overlap(spans, (struct span){0, UINT64_MAX});
}

size_t spans_search(const GArray *spans, uint64_t address)
{
    size_t low = 0, high = spans->len;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (SPAN_AT(spans, middle).end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t spans_overlap(const GArray *spans, struct span other)
{
    uint64_t size = 0;
    for (size_t i = spans_search(spans, other.start);
         i < spans->len && SPAN_AT(spans, i).start < other.end; i++)
        size += MIN(SPAN_AT(spans, i).end, other.end) - MAX(SPAN_AT(spans, i).start, other.start);
    return size;
}
