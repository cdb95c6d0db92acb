/* The general step: from all of a frame's registers to its caller's. */
#pragma once

#include "arch/step.h"
#include "walk/space.h"

/* Each leaves `registers` as they were unless it returns STEP_DONE. STEP_NOT_PACKED means that the
 * row is corrupt, or needs a register that is not known. */
enum step_result usp_step_row(struct space *space, const struct row *row, uint64_t bias,
                              struct registers *registers);
enum step_result usp_step_ucontext(struct space *space, uint64_t ucontext,
                                   struct registers *registers);

/* For those who write to a frame: where a step found each register. */
struct save_places {
    uint64_t cfa;
    uint64_t address[ROW_COLUMNS]; /* 0 for a register that was not read from memory */
};

/* usp_step_row, which also fills in `places`. They must start as zeros. */
enum step_result usp_step_row_noting(struct space *space, const struct row *row, uint64_t bias,
                                     struct registers *registers, struct save_places *places);
