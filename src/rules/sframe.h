/* SFrame, versions 1 to 3, as a source of rows. The invariants of cfi.h hold here too. */
#pragma once

#include "image/elf.h"
#include "rules/row.h"

struct sframe {
    const struct arch *arch;
    uint64_t address;          /* of the section */
    uint64_t functions_offset; /* in the section */
    struct bytes functions, rows;
    uint32_t function_count; /* 0 if there is no section */
    uint8_t version, flags;
    int8_t fixed_fp_offset, fixed_ra_offset;
};

/* False if there is none, or it is of another version or CPU. */
bool usp_sframe_open(struct sframe *sframe, const struct arch *arch, const struct elf *elf);

/* The range of function `index`, of `function_count`. False if its entry is corrupt. */
bool usp_sframe_function(const struct sframe *sframe, uint32_t index, uint64_t *start,
                         uint64_t *end);

bool usp_sframe_row_at(const struct sframe *sframe, uint64_t address, struct row *row);

/* False if `visit` stopped it. */
bool usp_sframe_visit_rows(const struct sframe *sframe, visit_row_fn *visit, void *context);
