/* Source text for a profile's lines, which goes into it only on request. */
#pragma once

#include "profile/profile.h"
#include "profile/source_files.h"

/* Marks an origin whose paths are not this machine's, as in a container or a chroot. */
#define FOREIGN_ROOT_LABEL "foreign_root"

enum { SOURCE_CONTEXT = 3 }; /* lines before and after each sampled one */

/* Adds the text of each line that a sampled frame is on and that has none yet, with its context,
 * from the files as they are now. `roots` is NULL for a saved profile, whose paths are ours unless
 * so marked.
 *
 * Notes name the files that are left out, and those that may not be what was compiled. */
void source_add_lines(struct profile *profile, const struct source_roots *roots);
