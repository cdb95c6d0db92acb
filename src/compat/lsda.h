/* What a C++ runtime's personality routine would do at a call site, where the LSDA alone decides.
 * Such a routine reads the LSDA three times for each frame that has a destructor.
 */
#pragma once

#include "compat/plan.h"

/* Fills in the plan's `foreseen_personality` and `cleanup` if it can. `address` is a run-time one.
 */
void usp_lsda_foresee(const struct elf *elf, uint64_t address, struct plan *plan);
