/* --heap and --heap-sample, for `record` and `agent`. */
#pragma once

#include <argp.h>

#include "sources/session.h"

/* An argp child. Its input is the struct session_options that targets_argp fills. */
extern const struct argp heap_argp;

/* Before the command runs, says if the hooks won't reach it. Does nothing without --heap. */
void heap_warn(const struct session_options *options);
