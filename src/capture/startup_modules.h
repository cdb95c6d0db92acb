/* Which modules were loaded at start-up, and so can't be unloaded. Async-signal-safe. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* A wrong "no" is possible, and costs only time. `loader` may be NULL. */
bool usp_loaded_at_start(const struct r_debug *loader, const struct link_map *wanted);
