/* What a stripped binary still says of itself to the loader. Addresses are link-time ones. */
#pragma once

#include "image/elf.h"

/* Whether it defines or uses a dynamic symbol of that name, or one that ends so. This is quick. */
bool exports_mention(const struct elf *elf, const char *name);

/* Zeros unless it defines that dynamic symbol. */
Elf64_Sym exports_find(const struct elf *elf, const char *name);

/* What the file holds for that symbol. */
struct bytes exports_bytes(const struct elf *elf, const char *name);

/* The `module_slot` for thread_local_block(). False if that could not find its variables. */
bool exports_find_module_slot(const struct elf *elf, uint64_t *slot);
