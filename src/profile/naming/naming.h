/* Names a profile's frames, when it is recorded or later.
 *
 * A frame with no source line keeps its link-time address, if its binary has a build id. The two
 * are all that a debug file needs to give the frames that the unstripped binary would have.
 */
#pragma once

#include "profile/naming/debug_files.h"
#include "profile/profile.h"

/* Appends to `ids` a frame for each location of `chain`, innermost first. `place` has their module,
 * kind and address, and the function for any location that has none. */
void naming_add_chain(struct profile *profile, struct profile_frame place,
                      const struct unspool_location *chain, size_t length, GArray *ids);

/* Replaces each frame that has an address by what `files` say of it. Returns the number of binaries
 * that had such frames and a file. */
size_t naming_apply(struct profile *profile, const struct debug_files *files);

/* If many samples end in code with no name: which binaries, and what to do. Otherwise NULL. */
char *naming_advice(const struct profile *profile);
