/* The hooks' private memory, in powers of two.
 *
 * A forked child sees it as zeros. So a child starts with no blocks and no held lock, whether or
 * not its fork ran handlers, and the fork copies nothing of ours.
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

enum { POOL_LARGEST_ORDER = 17 }; /* anything larger is a mapping of its own */

struct pool {
    struct {
        _Alignas(64) _Atomic uint64_t free_list; /* with a lock bit */
        char *next, *end;
    } orders[POOL_LARGEST_ORDER + 1];
};

/* Pages that a fork wipes, or NULL. */
void *usp_heap_map(size_t size);

/* 2^order zeroed bytes, aligned to 16, or NULL. */
void *usp_heap_pool_take(struct pool *pool, unsigned order);
void usp_heap_pool_give(struct pool *pool, void *memory, unsigned order);
