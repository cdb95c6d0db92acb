/* -e, -c and --latency. */
#pragma once

#include <argp.h>

#include "sources/session.h"

/* An argp child, whose input is a struct session_options. Release that with events_clear(). */
extern const struct argp events_argp;
