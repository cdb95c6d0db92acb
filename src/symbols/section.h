/* The contents of a section, whether it is stored plain or with zlib, zstd or xz. */
#pragma once

#include "image/elf.h"

struct section {
    struct bytes bytes;
    void *owned; /* to free: the decompressed copy, if `bytes` is one */
};

/* Finds ".debug_X", or its old spelling ".zdebug_X", if it has contents. */
bool usp_section_find(const struct elf *elf, const char *name, Elf64_Shdr *header);

bool usp_section_is_compressed(const struct elf *elf, const Elf64_Shdr *header);

/* False if the section is damaged or memory ran out. One that is absent reads as empty. */
bool usp_section_read(const struct elf *elf, const char *name, struct section *section);

/* The same for .gnu_debugdata (MiniDebugInfo), which holds an ELF file. */
bool usp_section_read_mini_debug_info(const struct elf *elf, struct section *section);
