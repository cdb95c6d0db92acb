/* Keeping a rule with its FDE and CIE. See checked_rules.h. */
#include "capture/tables/checked_rules.h"

#include "capture/caches.h"

enum { MAX_COPY = 512, MEMO_SIZE = 208 << 10 }; /* what is left of the 1 MiB that capture may use */

_Static_assert(GUARD_FIRST_CHECKED + MEMO_SIZE / 8 < GUARD_GENERATED, "each rule has a guard");

struct memo usp_checked_rules = {.size = MEMO_SIZE};

unsigned usp_checked_rule_find(uint64_t address)
{
    const uint8_t *found =
        usp_memo_find(&usp_checked_rules, (struct memo_key){.word = address}).data;
    return found ? GUARD_FIRST_CHECKED + memo_offset_of(&usp_checked_rules, found) / 8 : GUARD_NONE;
}

/* An entry ends with its program. */
static struct bytes entry_bytes(const struct cfi *cfi, size_t offset, struct bytes program)
{
    const uint8_t *start = cfi->section.data + offset;
    return (struct bytes){start, program.data + program.size - start};
}

void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule)
{
    const struct cfi *cfi = &code->info->eh_frame;
    uint32_t module = usp_module_number(address);
    struct fde found;
    if (!module || !cache_is_on(CACHE_CHECKED_RULES) ||
        !usp_cfi_find_fde(cfi, address - code->bias, &found))
        return;
    struct bytes cie = entry_bytes(cfi, found.cie.offset, found.cie.program);
    struct bytes fde = entry_bytes(cfi, found.offset, found.program);
    if (cie.size + fde.size > MAX_COPY)
        return;
    union {
        struct checked_rule checked;
        uint8_t bytes[sizeof(struct checked_rule) + MAX_COPY];
    } value = {{rule, (uintptr_t)cie.data, (uintptr_t)fde.data, cie.size, fde.size, module}};
    uint8_t *copy = value.bytes + offsetof(struct checked_rule, copy);
    memcpy(copy, cie.data, cie.size);
    memcpy(copy + cie.size, fde.data, fde.size);
    usp_memo_add(&usp_checked_rules, (struct memo_key){.word = address},
                 (struct bytes){value.bytes, copy + cie.size + fde.size - value.bytes});
}
