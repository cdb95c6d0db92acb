/* Keeping a rule with the bytes that it came from. See checked_rules.h. */
#include "capture/tables/checked_rules.h"

#include "capture/caches.h"
#include "walk/generated.h"

enum { MEMO_SIZE = 208 << 10 };

_Static_assert(GUARD_FIRST_CHECKED + MEMO_SIZE / 8 < GUARD_GENERATED, "each rule has a guard");

struct memo usp_checked_rules = {.size = MEMO_SIZE};

unsigned usp_checked_rule_find(uint64_t address)
{
    const uint8_t *found =
        usp_memo_find(&usp_checked_rules, (struct memo_key){.word = address}).data;
    return found ? GUARD_FIRST_CHECKED + memo_offset_of(&usp_checked_rules, found) / 8 : GUARD_NONE;
}

union checked_value {
    struct checked_rule checked;
    uint8_t bytes[offsetof(struct checked_rule, cfi) + CFI_COPY_MAX_SIZE];
};

static void add(uint64_t address, const union checked_value *value)
{
    size_t size = offsetof(struct checked_rule, cfi) + cfi_copy_size(&value->checked.cfi);
    if (cache_is_on(CACHE_CHECKED_RULES))
        usp_memo_add(&usp_checked_rules, (struct memo_key){.word = address},
                     (struct bytes){value->bytes, size});
}

void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule)
{
    const struct cfi *cfi = &code->info->eh_frame;
    union checked_value value = {{rule, usp_module_number(address), {0}}};
    struct fde found;
    if (value.checked.module && usp_cfi_find_fde(cfi, address - code->bias, &found) &&
        usp_cfi_copy(cfi, &found, &value.checked.cfi))
        add(address, &value);
}

void usp_checked_rule_add_generated(uint64_t pc, uint64_t witness, struct rule rule)
{
    union checked_value value = {{rule, 0, {pc, witness, CHECKED_BYTES, CHECKED_BYTES}}};
    uint8_t *copy = value.bytes + sizeof value.checked;
    /* Where the loader can't say that no module is there, the guard would never hold. */
    if (memo_has_room(&usp_checked_rules) && usp_module_none_at(pc - 1) &&
        usp_memory_readable(pc, CHECKED_BYTES) && usp_memory_readable(witness, CHECKED_BYTES)) {
        usp_memory_peek(pc, copy, CHECKED_BYTES);
        usp_memory_peek(witness, copy + CHECKED_BYTES, CHECKED_BYTES);
        add(pc - 1, &value);
    }
}
