/* Makes the ranges from a layout. */
#include "runtimes/ranges.h"

#include "runtimes/runtime.h"

/* A JIT maps pages of code one by one, inside a range that it has reserved. */
enum { WIDEST_GAP = 16 << 20 };

/* A runtime may map the binary's part several times, to reach it by short calls. */
static struct runtime_range range_in(const struct mapping *mapping, struct binary *own)
{
    uint64_t start = mapping->start, end = mapping->end;
    if (mapping->binary == own) {
        const struct unwind_info *info = binary_unwind_info(own);
        start = MAX(start, mapping->bias + info->generated_start);
        end = MIN(end, mapping->bias + info->generated_start + info->generated_size);
    } else if (mapping->path || start > INT64_MAX) { /* a core does not name [vsyscall] */
        end = start;
    }
    return (struct runtime_range){start, start < end ? MIN(end - start, UINT32_MAX) : 0,
                                  mapping->binary ? RANGE_IN_BINARY : RANGE_ANONYMOUS};
}

void runtime_ranges_list(struct runtime_ranges *ranges, const struct runtime_process *process)
{
    const GArray *mappings = process->layout->mappings;
    size_t count = 0;
    struct runtime_range *open = NULL;
    for (size_t i = 0; i < mappings->len; i++) {
        struct runtime_range next =
            range_in(&g_array_index(mappings, struct mapping, i), process->modules[0].binary);
        if (next.size && open && next.kind == open->kind &&
            next.start - open->start - open->size <=
                (next.kind == RANGE_ANONYMOUS ? WIDEST_GAP : 0) &&
            next.start + next.size - open->start <= UINT32_MAX) {
            open->size = next.start + next.size - open->start;
        } else if (next.size && count < RUNTIME_MAX_RANGES) {
            open = &ranges->each[count++];
            *open = next;
        } else {
            open = NULL;
        }
    }
    while (count < RUNTIME_MAX_RANGES)
        ranges->each[count++] = (struct runtime_range){.start = INT64_MAX};
}

void runtime_ranges_add(struct runtime_ranges *ranges, const struct runtime_process *process,
                        const struct mapping *mapping)
{
    if (!mapping->path && (runtime_range_at(ranges, mapping->start) != RANGE_ANONYMOUS ||
                           runtime_range_at(ranges, mapping->end - 1) != RANGE_ANONYMOUS))
        runtime_ranges_list(ranges, process);
}
