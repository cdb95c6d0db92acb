/* A free list for each size, filled from mappings that are touched only as they are used. */
#include "heap/pool.h"

#include <string.h>
#include <sys/mman.h>

#include "capture/memory.h"
#include "capture/syscall.h"
#include "heap/lock.h"

enum { SLAB_BYTES = 1 << 20 };

void *usp_heap_map(size_t size)
{
    void *memory = usp_memory_map(size);
    if (!memory)
        return NULL;
    /* A huge page for each sparse mapping would dwarf what it holds. */
    QUIET_SYSCALL(SYS_madvise, (long)memory, size, MADV_NOHUGEPAGE);
    if (QUIET_SYSCALL(SYS_madvise, (long)memory, size, MADV_WIPEONFORK) == 0)
        return memory;
    usp_memory_unmap(memory, size);
    return NULL;
}

void *usp_heap_pool_take(struct pool *pool, unsigned order)
{
    size_t size = (size_t)1 << order;
    if (order > POOL_LARGEST_ORDER) {
        /* A hash table, all of which will be touched, and at random. */
        void *table = usp_heap_map(size);
        if (table)
            QUIET_SYSCALL(SYS_madvise, (long)table, size, MADV_HUGEPAGE);
        return table;
    }
    __typeof__(*pool->orders) *own = &pool->orders[order];
    uint64_t *used = (uint64_t *)lock_take(&own->free_list);
    if (used) {
        lock_release(&own->free_list, *used);
        return memset(used, 0, size);
    }
    if (own->next == own->end) {
        own->next = usp_heap_map(SLAB_BYTES);
        own->end = own->next ? own->next + SLAB_BYTES : NULL;
    }
    char *fresh = own->next;
    if (fresh)
        own->next += size;
    lock_release(&own->free_list, 0);
    return fresh;
}

void usp_heap_pool_give(struct pool *pool, void *memory, unsigned order)
{
    if (order > POOL_LARGEST_ORDER) {
        usp_memory_unmap(memory, (size_t)1 << order);
        return;
    }
    _Atomic uint64_t *list = &pool->orders[order].free_list;
    *(uint64_t *)memory = lock_take(list);
    lock_release(list, (uintptr_t)memory);
}
