/* The folder of cache files: where it is, and how it is kept within its size. */
#pragma once

#include <stdint.h>

/* Returns the folder's path, to free, having made it. NULL unless it is ours alone: root must not
 * trust or litter the cache of the user who ran sudo. */
char *usp_cache_folder(void);

/* In bytes, from UNSPOOL_SYMBOL_CACHE_MB. */
uint64_t usp_cache_limit(void);

/* Deletes the files beside `file` that were used longest ago, until all fit in `limit`. */
void usp_cache_trim(const char *file, uint64_t limit);
