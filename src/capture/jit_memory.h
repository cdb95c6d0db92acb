/* Executable memory that belongs to no module. Async-signal-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct address_range {
    uint64_t start, end;
};

/* Whether the address lies in a range given to usp_jit_memory_note. Such a range may have been
 * unmapped since, so it is still to be read with care. */
bool usp_jit_memory_known(uint64_t address);
void usp_jit_memory_note(struct address_range range);

/* Return addresses in such memory whose frames have been seen to keep a frame pointer. Code may be
 * replaced, but JIT code that is to be walked always keeps one. A module mapped there since does
 * not count. */
bool usp_jit_keeps_frame_pointer(uint64_t return_address);
void usp_jit_note_frame_pointer(uint64_t return_address);

/* Reads /proc/self/maps, and holds its descriptor no longer. False without /proc. */
bool usp_find_executable_mapping(uint64_t address, struct address_range *range);
