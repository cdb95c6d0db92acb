/* Keeping a rule with its FDE and CIE, and comparing those. See checked_rules.h. */
#include "capture/checked_rules.h"

#include "capture/memo.h"

enum { MAX_COPY = 512 };

/* An FDE says which code it covers from where it lies itself, so its place is compared too. */
struct checked_rule {
    struct rule rule;
    const uint8_t *section;
    uint32_t cie_offset, fde_offset;
    uint16_t cie_size, fde_size;
    uint8_t copy[MAX_COPY]; /* the CIE, then the FDE */
};

/* What is left of the 1 MiB that capture may use. */
static struct memo checked_rules = {.size = 208 << 10};

const struct checked_rule *usp_checked_rule_find(uint64_t address)
{
    return (const void *)usp_memo_find(&checked_rules, (struct memo_key){.word = address}).data;
}

struct rule usp_checked_rule_in(const struct checked_rule *checked, const struct code *code)
{
    struct bytes section = code->info ? code->info->eh_frame.section : (struct bytes){0};
    bool holds = section.data == checked->section &&
                 bytes_equal(bytes_slice(section, checked->cie_offset, checked->cie_size),
                             (struct bytes){checked->copy, checked->cie_size}) &&
                 bytes_equal(bytes_slice(section, checked->fde_offset, checked->fde_size),
                             (struct bytes){checked->copy + checked->cie_size, checked->fde_size});
    return holds ? checked->rule : (struct rule){.kind = RULE_NONE};
}

/* An entry ends with its program. */
static size_t entry_size(const struct cfi *cfi, size_t offset, struct bytes program)
{
    return program.data + program.size - (cfi->section.data + offset);
}

void usp_checked_rule_add(uint64_t address, const struct code *code, struct rule rule)
{
    const struct cfi *cfi = &code->info->eh_frame;
    struct fde fde;
    if (!usp_cfi_find_fde(cfi, address - code->bias, &fde) || fde.offset > UINT32_MAX)
        return;
    size_t cie_size = entry_size(cfi, fde.cie.offset, fde.cie.program);
    size_t fde_size = entry_size(cfi, fde.offset, fde.program);
    if (cie_size + fde_size > MAX_COPY)
        return;
    struct checked_rule checked = {
        rule, cfi->section.data, fde.cie.offset, fde.offset, cie_size, fde_size, {0}};
    memcpy(checked.copy, cfi->section.data + fde.cie.offset, cie_size);
    memcpy(checked.copy + cie_size, cfi->section.data + fde.offset, fde_size);
    usp_memo_add(&checked_rules, (struct memo_key){.word = address},
                 (struct bytes){(uint8_t *)&checked,
                                offsetof(struct checked_rule, copy) + cie_size + fde_size});
}
