/* Rules for a dlopened library with no build id, which nothing tells from its successor at the same
 * address. Each is kept with a copy of the CFI that it came from, and holds while that is
 * unchanged.
 */
#pragma once

#include "capture/cfi_copy.h"
#include "capture/memo.h"
#include "capture/tables/guard.h"
#include "walk/space.h"

struct checked_rule {
    struct rule rule;
    uint32_t module;
    struct cfi_copy cfi; /* last, as its bytes follow */
};

extern __attribute__((visibility("hidden"))) struct memo usp_checked_rules;

static inline const struct checked_rule *checked_rule_of(unsigned guard)
{
    return memo_value_at(&usp_checked_rules, 8 * (size_t)(guard - GUARD_FIRST_CHECKED));
}

/* The guard of the newest rule for `address`, or GUARD_NONE. Needs no look at a module. */
unsigned usp_checked_rule_find(uint64_t address);

/* `rule` is what the tables of `code` state for `address`. */
void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule);
