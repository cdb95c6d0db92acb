/* What has been worked out about a frame, so that it is done once. Async-signal-safe.
 *
 * 1. An entry is whole before one atomic store publishes it, and never changes or goes away.
 * 2. Memory is bounded. A full memo costs time, never correctness.
 */
#pragma once

#include "image/bytes.h"

/* Takes no memory until something is added. */
struct memo {
    size_t size; /* the most bytes that it may take */
    void *_Atomic table;
};

struct memo_key {
    uint64_t word;
    uint32_t module;  /* tells apart the libraries that have stood at one address */
    uint32_t variant; /* for whatever else the answer depends on */
};

/* No bytes if it is not there. They are aligned to 8. */
struct bytes usp_memo_find(const struct memo *memo, struct memo_key key);

void usp_memo_add(struct memo *memo, struct memo_key key, struct bytes value);
