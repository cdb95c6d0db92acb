/* Read-only mappings of files that someone else may truncate, and a list of where they are. */
#pragma once

#include "image/bytes.h"

/* Has no data, and sets errno, on failure. `offset` is a multiple of the page size. */
struct bytes usp_map_file(int fd, uint64_t offset, size_t size);

/* Also unmaps what usp_map_file() did not map. */
void usp_unmap(struct bytes mapping);

/* Whether usp_map_file() mapped this address. A signal handler may call it. */
bool usp_is_mapped_file(uintptr_t address);
