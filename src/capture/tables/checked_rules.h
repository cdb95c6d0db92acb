/* Rules for a dlopened library with no build id, which nothing tells from its successor at the same
 * address. Each is kept with a copy of the CFI that it came from, and holds while that is
 * unchanged.
 */
#pragma once

#include "capture/memo.h"
#include "capture/memory.h"
#include "capture/tables/guard.h"
#include "walk/space.h"

/* An FDE says which code it covers from where it lies itself, so it is compared in place. */
struct checked_rule {
    struct rule rule;
    uint64_t cie, fde; /* run-time addresses */
    uint16_t cie_size, fde_size;
    uint32_t module;
    uint8_t copy[]; /* the CIE, then the FDE */
};

extern __attribute__((visibility("hidden"))) struct memo usp_checked_rules;

static inline const struct checked_rule *checked_rule_of(unsigned guard)
{
    return memo_value_at(&usp_checked_rules, 8 * (size_t)(guard - GUARD_FIRST_CHECKED));
}

/* Zero if the bytes are equal. No CIE or FDE is shorter than a word. */
static inline uint64_t cfi_difference(uint64_t address, const uint8_t *copy, size_t size)
{
    uint64_t difference = memory_peek_word(address + size - 8) ^ *(any_word *)(copy + size - 8);
    for (size_t at = 0; at < size - 8; at += 8)
        difference |= memory_peek_word(address + at) ^ *(any_word *)(copy + at);
    return difference;
}

/* Its module's record must match what is loaded, which shows that the CFI is readable. */
static inline bool checked_rule_is_current(const struct checked_rule *checked)
{
    return !(cfi_difference(checked->cie, checked->copy, checked->cie_size) |
             cfi_difference(checked->fde, checked->copy + checked->cie_size, checked->fde_size));
}

/* The guard of the newest rule for `address`, or GUARD_NONE. Needs no look at a module. */
unsigned usp_checked_rule_find(uint64_t address);

/* `rule` is what the tables of `code` state for `address`. */
void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule);
