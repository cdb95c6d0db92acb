/* Opens a binary for the programs that check its rules. */
#pragma once

#include <glib.h>
#include <stdlib.h>

#include "rules/unwind_info.h"

static inline void open_binary(const char *path, struct unwind_info *info)
{
    char *contents;
    size_t size;
    if (!g_file_get_contents(path, &contents, &size, NULL) ||
        usp_elf_open(&info->elf, (struct bytes){(uint8_t *)contents, size}))
        g_error("cannot read %s", path);
    const struct arch *arch = usp_arch_for(info->elf.machine);
    usp_unwind_info_open(info, arch);
    Elf64_Shdr section;
    if (usp_elf_find_section(&info->elf, ".debug_frame", &section))
        usp_cfi_open_debug_frame(&info->debug_frame, arch,
                                 usp_elf_section_bytes(&info->elf, &section));
}
