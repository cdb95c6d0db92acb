/* Executable memory that belongs to no module. Async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct address_range {
    uint64_t start, end;
};

static inline bool range_holds(struct address_range range, uint64_t address)
{
    return range.start <= address && address < range.end;
}

/* Whether the address lies in a range given to usp_jit_memory_note. Such a range may have been
 * unmapped since, so it is still to be read with care. */
bool usp_jit_memory_known(uint64_t address);
void usp_jit_memory_note(struct address_range range);

/* Reads /proc/self/maps, and holds its descriptor no longer. False without /proc. The range is
 * that of a mapping even if it is not executable. */
bool usp_find_executable_mapping(uint64_t address, struct address_range *range);
