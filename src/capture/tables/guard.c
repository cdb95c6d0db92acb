/* Checking each kind of guard, as seldom as is safe. */
#include "capture/tables/guard.h"

#include "capture/memory.h"
#include "capture/tables/checked_rules.h"

_Static_assert((int)MODULE_RECORDS <= GUARD_FIRST_CHECKED, "a module's number is a guard");

static bool module_passes(struct passed_guards *passed, unsigned number)
{
    for (unsigned i = passed->count; i-- > 0;)
        if (passed->modules[i]->number == number)
            return true;
    const struct module_record *record = usp_module_record(number);
    if (!module_record_matches(record))
        return false;
    passed_guards_add(passed, record);
    return true;
}

static bool page_passes(struct passed_guards *passed, uint64_t address)
{
    uint64_t page = memory_page_of(address), *pages = passed->generated_pages;
    if (!passed->generated_count) {
        memset(pages, 0xff, sizeof passed->generated_pages);
        passed->readable_page = UINT64_MAX;
    }
    bool has_passed = false;
    for (int i = 0; i < GUARDED_PAGES; i++)
        has_passed |= pages[i] == page;
    if (has_passed)
        return true;
    if (!usp_module_none_at(address))
        return false;
    pages[passed->generated_count++ % GUARDED_PAGES] = page;
    return true;
}

static bool code_is_readable(struct passed_guards *passed, uint64_t start, size_t size)
{
    uint64_t page = memory_page_of(start);
    if (page == passed->readable_page && page == memory_page_of(start + size - 1))
        return true;
    if (!usp_memory_readable(start, size))
        return false;
    passed->readable_page = page;
    return true;
}

bool usp_guard_check(struct passed_guards *passed, unsigned guard, uint64_t address)
{
    if (guard < GUARD_FIRST_CHECKED)
        return module_passes(passed, guard);
    if (guard == GUARD_GENERATED)
        return page_passes(passed, address);
    const struct checked_rule *checked = checked_rule_of(guard);
    const struct cfi_copy *copy = &checked->cfi;
    bool is_readable = checked->module ? module_passes(passed, checked->module)
                                       : page_passes(passed, address) &&
                                             code_is_readable(passed, copy->cie, copy->cie_size) &&
                                             code_is_readable(passed, copy->fde, copy->fde_size);
    return is_readable && cfi_copy_is_current(copy);
}
