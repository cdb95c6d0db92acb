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
    if (!passed->generated_count)
        memset(pages, 0xff, sizeof passed->generated_pages);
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

bool usp_guard_check(struct passed_guards *passed, unsigned guard, uint64_t address)
{
    if (guard < GUARD_FIRST_CHECKED)
        return module_passes(passed, guard);
    if (guard != GUARD_GENERATED) {
        const struct checked_rule *checked = checked_rule_of(guard);
        return module_passes(passed, checked->module) && cfi_copy_is_current(&checked->cfi);
    }
    return page_passes(passed, address);
}
