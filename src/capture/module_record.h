/* Records of the modules that captures have met. They outlive a dlclose.
 *
 * 1. A record never changes or goes away, so readers need no lock.
 * 2. The same build loaded again at the same address has the same record.
 */
#pragma once

#include "capture/module.h"

enum { MODULE_RECORDS = 2048 };

struct module_record {
    uint16_t number;
    bool permanent;      /* can't be unloaded */
    uint32_t layout_sum; /* see image/identity.h */
    uint64_t start, end; /* run-time addresses */
    /* The largest executable segment. Other code may lie in a module's holes. */
    uint64_t code_start, code_end;
    uint64_t bias;
    struct bytes build_id; /* may be empty */
    const char *path;      /* as the loader has it; "" for the main program */
    /* Its signature, which is its build id or else its program headers, lies here in the module. A
     * copy lies from `build_id.data` up to `path`. */
    uint64_t signature_address;
    uint64_t key_shift; /* see tables/rule_cache.h; 0 if permanent, or if there is no build id */
};

static inline struct bytes module_record_signature(const struct module_record *record)
{
    return (struct bytes){record->build_id.data,
                          (const uint8_t *)record->path - record->build_id.data};
}

/* The number of the record of what is loaded at `address` now, made if need be. 0 if nothing is
 * loaded there, or there is no room. */
uint32_t usp_module_number(uint64_t address);

/* Every number lies below this. */
uint32_t usp_module_limit(void);

/* NULL if there is no such record. */
const struct module_record *usp_module_record(uint32_t number);

static inline bool module_record_holds(const struct module_record *record, uint64_t address)
{
    return record->code_start <= address && address < record->code_end;
}

/* Whether the record identifies one build, so that its rules can be cached with no expiry. */
static inline bool module_record_is_unique(const struct module_record *record)
{
    return record->permanent || record->key_shift;
}

/* Whether what is loaded there has the record's signature. With no build id, that shows only that
 * the same addresses are readable. */
static inline bool module_record_matches(const struct module_record *record)
{
    return usp_module_is_loaded(record->start, record->code_end, record->signature_address,
                                module_record_signature(record));
}

/* False too if there is no build id to tell by. */
static inline bool module_record_is_loaded(const struct module_record *record)
{
    return record->permanent || (record->build_id.size && module_record_matches(record));
}

/* A slot for data that is derived from the module once, such as an index of its FDEs. */
void *_Atomic *usp_module_attachment(uint32_t number);
