/* A flight recorder's memory. An entry never wraps: the last one runs on past the ring's end. */
#include "trace/ring.h"

#include "capture/memory.h"

/* The events follow, and then the names. */
struct entry {
    struct trace_block head;
    uint64_t names_size;
};

enum { LARGEST_ENTRY = sizeof(struct entry) + BUFFER_SIZE };

static size_t size_of_entry(const struct block_view *block)
{
    return (sizeof(struct entry) + block->events.size + block->names.size + 7) & ~(size_t)7;
}

bool usp_trace_ring_init(struct trace_ring *ring, size_t size)
{
    *ring = (struct trace_ring){.bytes = usp_memory_map(size + LARGEST_ENTRY), .size = size};
    return ring->bytes;
}

void usp_trace_ring_free(struct trace_ring *ring)
{
    if (ring->bytes)
        usp_memory_unmap(ring->bytes, ring->size + LARGEST_ENTRY);
    *ring = (struct trace_ring){0};
}

bool usp_trace_ring_next(const struct trace_ring *ring, uint64_t *position,
                         struct block_view *block)
{
    if (*position == ring->end)
        return false;
    const struct entry *entry = (const struct entry *)(ring->bytes + *position % ring->size);
    struct bytes events = {(const uint8_t *)(entry + 1),
                           entry->head.count * sizeof(struct trace_event)};
    *block =
        (struct block_view){entry->head, events, {events.data + events.size, entry->names_size}};
    *position += size_of_entry(block);
    return true;
}

static uint32_t count_events(const struct block_view *block)
{
    const struct trace_event *records = (const struct trace_event *)block->events.data;
    uint32_t count = 0;
    for (uint32_t i = 0; i < block->head.count; i++)
        count += trace_phase_of(records[i]) != TRACE_OPERAND;
    return count;
}

void usp_trace_ring_add(struct trace_ring *ring, const struct block_view *block)
{
    size_t size = size_of_entry(block);
    for (struct block_view oldest; ring->end + size - ring->oldest > ring->size &&
                                   usp_trace_ring_next(ring, &ring->oldest, &oldest);)
        ring->overwritten += count_events(&oldest);
    struct entry *entry = (struct entry *)(ring->bytes + ring->end % ring->size);
    *entry = (struct entry){block->head, block->names.size};
    memcpy(mempcpy(entry + 1, block->events.data, block->events.size), block->names.data,
           block->names.size);
    ring->end += size;
}
