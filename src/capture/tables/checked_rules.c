/* Keeping a rule with its FDE and CIE. See checked_rules.h. */
#include "capture/tables/checked_rules.h"

#include "capture/caches.h"

enum { MEMO_SIZE = 208 << 10 }; /* what is left of the 1 MiB that capture may use */

_Static_assert(GUARD_FIRST_CHECKED + MEMO_SIZE / 8 < GUARD_GENERATED, "each rule has a guard");

struct memo usp_checked_rules = {.size = MEMO_SIZE};

unsigned usp_checked_rule_find(uint64_t address)
{
    const uint8_t *found =
        usp_memo_find(&usp_checked_rules, (struct memo_key){.word = address}).data;
    return found ? GUARD_FIRST_CHECKED + memo_offset_of(&usp_checked_rules, found) / 8 : GUARD_NONE;
}

void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule)
{
    const struct cfi *cfi = &code->info->eh_frame;
    uint32_t module = usp_module_number(address);
    struct fde found;
    if (!module || !cache_is_on(CACHE_CHECKED_RULES) ||
        !usp_cfi_find_fde(cfi, address - code->bias, &found))
        return;
    union {
        struct checked_rule checked;
        uint8_t bytes[offsetof(struct checked_rule, cfi) + CFI_COPY_MAX_SIZE];
    } value = {{rule, module, {0}}};
    if (!usp_cfi_copy(cfi, &found, &value.checked.cfi))
        return;
    size_t size = offsetof(struct checked_rule, cfi) + cfi_copy_size(&value.checked.cfi);
    usp_memo_add(&usp_checked_rules, (struct memo_key){.word = address},
                 (struct bytes){value.bytes, size});
}
