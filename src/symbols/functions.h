/* Where functions begin and end according to .eh_frame, which stripping leaves in place. */
#pragma once

#include "rules/cfi.h"

/* Zeroed, it is closed. */
struct functions {
    bool is_open;
    struct cfi cfi;
    struct cfi_index_entry *own_index;
};

/* `elf` must outlive it. */
void usp_functions_open(struct functions *functions, const struct elf *elf);
void usp_functions_close(struct functions *functions);

bool usp_functions_find(const struct functions *functions, uint64_t address, uint64_t *start,
                        uint64_t *end);
