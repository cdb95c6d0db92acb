/* The options that say what to sample and how, which `record` and `agent` share. */
#pragma once

#include <argp.h>

#include "sources/session.h"

/* An argp child. In the parent's ARGP_KEY_INIT, point its child_inputs[] entry at a struct
 * session_options that holds the defaults. Parse with ARGP_IN_ORDER: the first argument that is not
 * an option starts the command. */
extern const struct argp targets_argp;

/* cli_fail, but a command that could not be run gives the status that a shell would. */
int targets_fail(const GError *error);
