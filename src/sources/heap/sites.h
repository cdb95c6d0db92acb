/* What the names in an allocation's stack say about it. */
#pragma once

#include "profile/profile.h"

/* For one profile, whose frames are all interned. It looks at each name once. */
struct site_finder *site_finder_new(struct profile *profile);
void site_finder_free(struct site_finder *finder);
typedef struct site_finder SiteFinder; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SiteFinder, site_finder_free)

/* The stack without the frames of operator new and strdup, which allocate as malloc does. */
uint32_t site_without_operators(struct site_finder *finder, uint32_t id);

/* Whether it is a buffer that libc, the loader or the C++ library keeps for itself. */
bool site_is_library_buffer(struct site_finder *finder, uint32_t id);

/* The level, from the root, of the frame that a person would say has allocated: the innermost
 * interpreted one, or else the innermost that is no wrapper of malloc. The stack has a frame. */
size_t site_level(struct site_finder *finder, struct shared_stack stack);
