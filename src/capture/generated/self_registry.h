/* The CFI that this process's generated code has registered. Async-signal-safe. */
#pragma once

#include "walk/space.h"

/* A space's find_generated_row. */
bool usp_self_generated_row(struct space *space, uint64_t address, struct row *row,
                            uint64_t *function);
