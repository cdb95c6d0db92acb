/* A bump allocator over a list of blocks. */
#include "profile/formats/pprof/arena.h"

#include "profile/intake.h"

enum { BLOCK_SIZE = 256 << 10 };
static const size_t MAX_TOTAL = 2 * (size_t)MAX_FILE_SIZE;

static void *allocate(void *context, size_t size)
{
    struct arena *arena = context;
    size = (size + 7) & ~(size_t)7;
    if (arena->used + size > BLOCK_SIZE) {
        size_t block_size = MAX(size, BLOCK_SIZE);
        void *block = block_size <= MAX_TOTAL - arena->total ? g_try_malloc(block_size) : NULL;
        if (!block) {
            arena->is_exhausted = true;
            return NULL;
        }
        g_ptr_array_add(arena->blocks, block);
        arena->total += block_size;
        arena->used = 0;
    }
    arena->used += size;
    return (char *)arena->blocks->pdata[arena->blocks->len - 1] + arena->used - size;
}

static void keep(G_GNUC_UNUSED void *context, G_GNUC_UNUSED void *memory)
{
}

void arena_init(struct arena *arena)
{
    *arena = (struct arena){.allocator = {allocate, keep, arena},
                            .blocks = g_ptr_array_new_with_free_func(g_free),
                            .total = BLOCK_SIZE};
    g_ptr_array_add(arena->blocks, g_malloc(BLOCK_SIZE));
}

void arena_reset(struct arena *arena)
{
    g_ptr_array_set_size(arena->blocks, 1);
    arena->used = 0;
    arena->total = BLOCK_SIZE;
}

void arena_destroy(struct arena *arena)
{
    g_ptr_array_unref(arena->blocks);
}
