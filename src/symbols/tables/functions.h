/* Where the functions of a stripped binary start: by .eh_frame, which stripping leaves in place,
 * and between its FDEs by the instructions. One thread at a time. */
#pragma once

#include "rules/cfi.h"
#include "symbols/buffer.h"

/* Zeroed, it is closed. */
struct functions {
    const struct elf *elf;
    struct cfi cfi;
    struct cfi_index_entry *own_index;
    struct buffer gaps; /* the runs of code with no FDE that have been split so far */
};

/* `elf` must outlive it. */
void usp_functions_open(struct functions *functions, const struct elf *elf);
void usp_functions_close(struct functions *functions);

/* By FDEs alone. */
bool usp_functions_find(const struct functions *functions, uint64_t address, uint64_t *start,
                        uint64_t *end);

/* `address` itself if it lies in no code. */
uint64_t usp_functions_start(struct functions *functions, uint64_t address);
