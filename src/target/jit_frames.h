/* The CFI that another process's generated code offers: to a runtime, or in a registry. */
#pragma once

#include "target/walk.h"

/* As a space's find_generated_row. */
bool jit_frames_row(const struct layout *layout, const struct memory *memory, uint64_t address,
                    struct row *row, uint64_t *function);
