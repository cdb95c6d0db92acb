/* The text of frames that have been printed, so that each is named once. Async-signal-safe.
 *
 * 1. An entry is whole before one atomic store publishes it, and never changes or goes away.
 * 2. Memory is bounded. A full cache costs time, never correctness.
 */
#pragma once

#include "image/bytes.h"

struct line_key {
    uint64_t word;
    uint32_t module; /* tells apart the libraries that have stood at one address */
    uint32_t nameless;
};

/* No bytes if it is not there. */
struct bytes usp_line_cache_find(struct line_key key);

void usp_line_cache_add(struct line_key key, struct bytes text);
