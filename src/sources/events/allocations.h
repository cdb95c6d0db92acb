/* `--heap -p PID`: a running process's allocations, by uprobes on its allocator. */
#pragma once

#include "sources/events/probes.h"

/* Adds the probes of whichever of the plan's files has the process's malloc. */
bool allocations_plan(struct probe_plan *plan, GError **error);
