/* Source text for a profile's lines, which goes into it only on request. */
#pragma once

#include "profile/profile.h"

/* Adds the text of each line that a frame is on, from the files as they are on this machine now.
 * Notes how many files could not be read. */
void source_add_lines(struct profile *profile);
