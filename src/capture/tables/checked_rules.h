/* Rules for code that nothing tells from its successor at the same address. Each is kept with a
 * copy of the bytes that it came from, and holds while those are unchanged: the CFI of a dlopened
 * library with no build id, or the instructions of generated code that keeps no frame pointer.
 */
#pragma once

#include "capture/cfi_copy.h"
#include "capture/memo.h"
#include "capture/tables/guard.h"
#include "walk/space.h"

struct checked_rule {
    struct rule rule;
    uint32_t module; /* 0 for generated code, whose two runs of bytes stand for the CIE and FDE */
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

/* `rule` was inferred for the return address `pc`, from the code there and at `witness`. */
void usp_checked_rule_add_generated(uint64_t pc, uint64_t witness, struct rule rule);
