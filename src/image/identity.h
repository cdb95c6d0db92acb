/* Tells one build from another, even with no build id. A signal handler may use all of this. */
#pragma once

#include "image/elf.h"

/* A checksum of where the segments lie in memory, which is never 0. Stripping keeps it, and nearly
 * every change to the code does not. Logs hold it, so its formula is fixed. */
uint32_t usp_elf_layout_sum(const struct elf *elf);

/* By build id. If there is none, by layout, unless that is 0 too. */
bool usp_elf_is_build(const struct elf *elf, struct bytes build_id, uint32_t layout_sum);
