/* What `record --heap` says on the terminal. */
#pragma once

#include "profile/profile.h"

/* Says the peak and what was not freed, each with its top call sites. */
void heap_say_sites(struct profile *profile);

/* One line of totals, for the caller to free. */
char *heap_describe(const struct profile *profile);
