/* This machine, as the host of a live recording. */
#pragma once

#include "profile/source_files.h"
#include "record/host.h"

/* `roots` is told of each origin, and may be NULL. */
struct host *live_host_new(struct source_roots *roots);
void live_host_free(struct host *host);

struct binaries *live_host_binaries(struct host *host);

/* For kernel_names_new(). Keeps a copy of the descriptor, since names come after sampling ends. */
void live_host_use_kernel_namer(struct host *host, int namer);
