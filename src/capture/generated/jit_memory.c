/* A cache of executable mappings, since reading /proc/self/maps is slow. */
#include "capture/generated/jit_memory.h"

#include <stdatomic.h>

#include "capture/caches.h"
#include "capture/maps.h"
#include "capture/memory.h"

enum { KEPT_RANGES = 64, PAGE_COUNT_BITS = 28 };

static _Atomic uint64_t kept[KEPT_RANGES]; /* | first page:36 | page count:28 | */
static _Atomic unsigned next_to_replace;

bool usp_jit_memory_known(uint64_t address)
{
    unsigned count = atomic_load_explicit(&next_to_replace, memory_order_relaxed);
    for (unsigned i = 0; i < count && i < KEPT_RANGES; i++) {
        uint64_t range = atomic_load_explicit(&kept[i], memory_order_relaxed);
        if (address / MEMORY_PAGE_SIZE - (range >> PAGE_COUNT_BITS) <
            range % (1 << PAGE_COUNT_BITS))
            return true;
    }
    return false;
}

void usp_jit_memory_note(struct address_range range)
{
    uint64_t pages = (range.end - range.start) / MEMORY_PAGE_SIZE;
    if (cache_is_on(CACHE_JIT_RANGES) && range.end <= MEMORY_END && pages < 1 << PAGE_COUNT_BITS)
        atomic_store(&kept[atomic_fetch_add(&next_to_replace, 1) % KEPT_RANGES],
                     range.start / MEMORY_PAGE_SIZE << PAGE_COUNT_BITS | pages);
}

bool usp_find_executable_mapping(uint64_t address, struct address_range *range)
{
    struct own_mapping mapping;
    usp_find_mapping(address, &mapping);
    *range = (struct address_range){mapping.start, mapping.end};
    return mapping.executable && range->start <= address;
}
