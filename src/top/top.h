/* The hottest functions of a recording, live on a terminal.
 *
 * 1. The terminal is left as it was found, however the recording ends.
 * 2. A command gets neither our keys nor our screen.
 */
#pragma once

#include "sources/session.h"

/* Runs until the user quits or the recording ends, and then prints the last table on standard
 * output. Quitting ends a command. */
bool top_run(const struct session_options *options, GError **error);
