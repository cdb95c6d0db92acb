/* An arena allocator for protobuf-c, with a cap: two bytes of a message can make it allocate a
 * hundred. */
#pragma once

#include <glib.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct arena {
    ProtobufCAllocator allocator;
    GPtrArray *blocks;
    size_t used;  /* of the last block */
    size_t total; /* of all blocks */
    bool is_exhausted;
};

void arena_init(struct arena *arena);
/* Releases every allocation, but keeps a block for the next. */
void arena_reset(struct arena *arena);
void arena_destroy(struct arena *arena);
