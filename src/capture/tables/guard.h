/* Guards: what must be checked before a cached rule is used for code that can be replaced. */
#pragma once

#include "capture/module_record.h"

/* A guard is one of these, in two bytes. */
enum {
    GUARD_NONE = 0,               /* the module is permanent */
    GUARD_FIRST_MODULE = 1,       /* a module's number: that build is still loaded */
    GUARD_FIRST_CHECKED = 2048,   /* a checked rule: its bytes are unchanged */
    GUARD_GENERATED = UINT16_MAX, /* no module has been loaded over the generated code */
};

enum { GUARDED_MODULES = 12, GUARDED_PAGES = 4 };

/* What this capture has checked already. Code that is on the stack stays loaded meanwhile. */
struct passed_guards {
    uint32_t count, generated_count;
    uint64_t generated_pages[GUARDED_PAGES]; /* a ring */
    uint64_t readable_page; /* of generated code. Both are set by the first page. */
    const struct module_record *modules[GUARDED_MODULES];
};

static inline void passed_guards_clear(struct passed_guards *passed)
{
    passed->count = passed->generated_count = 0;
}

/* Notes that the module is loaded. A full list drops one, which is then checked again. */
static inline void passed_guards_add(struct passed_guards *passed,
                                     const struct module_record *record)
{
    passed->count += passed->count < GUARDED_MODULES;
    passed->modules[passed->count - 1] = record;
}

/* The module of this capture that holds `address`, or NULL. */
static inline const struct module_record *passed_module_at(const struct passed_guards *passed,
                                                           uint64_t address)
{
    for (unsigned i = passed->count; i-- > 0;)
        if (module_record_holds(passed->modules[i], address))
            return passed->modules[i];
    return NULL;
}

/* `address` must be that of a live frame, or another thread could be unloading its module. */
bool usp_guard_check(struct passed_guards *passed, unsigned guard, uint64_t address);

static inline bool guard_holds(struct passed_guards *passed, unsigned guard, uint64_t address)
{
    return (passed->count && passed->modules[passed->count - 1]->number == guard) ||
           usp_guard_check(passed, guard, address);
}
