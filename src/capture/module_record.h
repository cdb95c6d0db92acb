/* Records of the modules that this process has been seen in. They outlive a dlclose.
 *
 * 1. A record never changes or goes away, so readers need no lock.
 * 2. The same build loaded again at the same address has the same record.
 */
#pragma once

#include "image/bytes.h"

struct module_record {
    uint64_t start, end; /* run-time addresses */
    uint64_t bias;
    struct bytes build_id; /* may be empty */
    const char *path;      /* as the loader has it; "" for the main program */
    bool permanent;        /* can't be unloaded */
    uint64_t key_shift;    /* see rule_cache.h */
};

/* The number of the record of what is loaded at `address` now, made if need be. 0 if nothing is
 * loaded there, or there is no room. */
uint32_t usp_module_number(uint64_t address);

/* Every number lies below this. */
uint32_t usp_module_limit(void);

/* NULL if `number` stands for nothing. */
const struct module_record *usp_module_record(uint32_t number);
