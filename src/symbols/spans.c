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
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->end != b->end)
        return a->end > b->end ? -1 : 1;
    if (a->depth != b->depth)
        return a->depth < b->depth ? -1 : 1;
    return (a->value < b->value) - (a->value > b->value);
}

void usp_spans_sort(struct buffer *spans)
{
    if (spans->size)
        qsort(spans->data, BUFFER_COUNT(*spans, struct span), sizeof(struct span), winner_last);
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
