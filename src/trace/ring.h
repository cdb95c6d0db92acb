/* A flight recorder's memory: the newest blocks that fit. One thread at a time may use it. */
#pragma once

#include "trace/buffer.h"

struct trace_ring {
    uint8_t *bytes;
    size_t size;
    /* Counts of bytes ever stored, which wrap into `bytes`. */
    uint64_t oldest, end;
    uint64_t overwritten; /* events */
};

/* False if memory ran out. */
bool usp_trace_ring_init(struct trace_ring *ring, size_t size);
void usp_trace_ring_free(struct trace_ring *ring);

void usp_trace_ring_add(struct trace_ring *ring, const struct block_view *block);

/* Takes the block at `*position`, which starts as `oldest`. False after the newest. */
bool usp_trace_ring_next(const struct trace_ring *ring, uint64_t *position,
                         struct block_view *block);
