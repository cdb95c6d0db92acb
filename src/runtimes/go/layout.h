/* What a dump needs to know of one build of Go's runtime. No symbol or table of versions is needed:
 * the program describes its `g` struct for reflection, like any type that it allocates.
 */
#pragma once

#include "runtimes/runtime.h"

enum { GO_MAX_G_BYTES = 1024, GO_MAX_WAIT_REASONS = 128 };

struct go_layout {
    /* Offsets in a g. */
    uint32_t saved_fp, status, id, wait_reason, creator, entry;
    uint32_t size; /* enough to hold those */

    const char *wait_reasons[GO_MAX_WAIT_REASONS]; /* interned; NULL if unknown */
    uint64_t all_gs;                               /* the address of the slice runtime.allgs */
};

/* False if any part of it is not found. */
bool go_find_layout(struct go_layout *layout, const struct runtime_module *module,
                    const struct memory *memory);
