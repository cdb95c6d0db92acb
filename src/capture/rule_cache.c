/* Filling the rule cache. Reading it is inline, in the header. */
#include "capture/rule_cache.h"

#include "capture/memory.h"

#define KEY_END (2 * MEMORY_END)

_Atomic uint64_t usp_rule_cache[1 << CACHE_INDEX_BITS];

struct rule usp_cached_rule(uint32_t cached)
{
    enum rule_kind kind = cached_kind(cached);
    if (kind == RULE_SP || kind == RULE_FP)
        return cached_offsets(cached);
    return kind == RULE_SIGNAL ? usp_signal_rule(NATIVE_ARCH) : (struct rule){.kind = kind};
}

static uint32_t squeeze_offsets(struct rule rule)
{
    if (NATIVE_RA_OFFSET)
        return (uint8_t)(rule.fp_offset / 8) << 16 | (uint16_t)(rule.cfa_offset / 8);
    return (rule.fp_offset ? CACHED_FP_NEXT_TO_RA : 0) | (rule.ra_offset / 8 & 0xfff) << 12 |
           (rule.cfa_offset / 16 & 0xfff);
}

uint32_t usp_rule_squeeze(struct rule rule, bool inferred)
{
    uint32_t cached = rule.kind << CACHED_KIND_SHIFT;
    if (rule.kind == RULE_SP || rule.kind == RULE_FP)
        cached |= squeeze_offsets(rule) | (inferred ? CACHED_INFERRED : 0);
    else if (rule.kind != RULE_SIGNAL && rule.kind != RULE_END)
        return 0;
    return rule_equal(usp_cached_rule(cached), rule) ? cached : 0;
}

void usp_rule_cache_put(uint64_t key, uint32_t cached)
{
    if (key >= KEY_END)
        return;
    /* The newer entry takes the first way. The older one's tag holds in either. */
    uint64_t index = rule_cache_index(key);
    uint64_t older = atomic_exchange_explicit(&usp_rule_cache[index],
                                              rule_cache_tag(key) << CACHED_TAG_SHIFT | cached,
                                              memory_order_relaxed);
    if (older)
        atomic_store_explicit(&usp_rule_cache[index ^ CACHE_OTHER_WAY], older,
                              memory_order_relaxed);
}

uint64_t usp_rule_cache_reserve(uint64_t start, uint64_t end)
{
    /* Starts away from round numbers, which a corrupt return address is likelier to be. */
    static _Atomic uint64_t next_key = MEMORY_END + 0x5a3c96e1d000;
    uint64_t size = end - start + MEMORY_PAGE_SIZE;
    uint64_t first = atomic_fetch_add(&next_key, size);
    return first + size <= KEY_END ? first - start : 0;
}
