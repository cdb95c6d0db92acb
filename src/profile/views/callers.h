/* Who calls a function, as a profile that any format can show. */
#pragma once

#include "profile/profile.h"

/* Keeps the samples with a function that matches, and turns their stacks around. The innermost
 * match becomes the root, and its callers follow, out to the process. Only the shown measure is
 * kept. Fails if there are samples, but none that matches. */
bool callers_invert(struct profile *profile, const GRegex *function, GError **error);
