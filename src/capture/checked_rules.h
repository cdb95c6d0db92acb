/* Rules for a dlopened library with no build id, which nothing tells from its successor at the same
 * address. Each is kept with the bytes of CFI that it came from, and holds wherever those still
 * are.
 */
#pragma once

#include "walk/space.h"

/* Cheap, and needs no look at a module. NULL if nothing is kept for `address`. */
const struct checked_rule *usp_checked_rule_find(uint64_t address);

/* RULE_NONE unless `code`, which holds that address now, has the same CFI for it. */
struct rule usp_checked_rule_in(const struct checked_rule *checked, const struct code *code);

/* `rule` is what the tables of `code` state for `address`. */
void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule);
