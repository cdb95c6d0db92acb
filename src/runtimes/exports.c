/* Looks through the dynamic symbols and relocations. */
#include "runtimes/exports.h"

bool exports_mention(const struct elf *elf, const char *name)
{
    struct bytes names = usp_elf_symbols(elf, SHT_DYNSYM).names;
    return names.data && memmem(names.data, names.size, name, strlen(name) + 1);
}

Elf64_Sym exports_find(const struct elf *elf, const char *name)
{
    struct elf_symbols symbols = usp_elf_symbols(elf, SHT_DYNSYM);
    Elf64_Sym symbol;
    const char *next;
    for (size_t i = 0; (next = usp_elf_symbol(&symbols, i, &symbol)); i++)
        if (symbol.st_shndx != SHN_UNDEF && strcmp(next, name) == 0)
            return symbol;
    return (Elf64_Sym){0};
}

struct bytes exports_bytes(const struct elf *elf, const char *name)
{
    Elf64_Sym symbol = exports_find(elf, name);
    return bytes_slice(usp_elf_bytes_at(elf, symbol.st_value), 0, symbol.st_size);
}

bool exports_find_module_slot(const struct elf *elf, uint64_t *slot)
{
    if (elf->machine != EM_X86_64 || elf->is_32_bit)
        return false;
    Elf64_Phdr interpreter;
    *slot = 0;
    if (usp_elf_find_segment(elf, PT_INTERP, &interpreter))
        return true;
    uint64_t table, size;
    if (!usp_elf_dynamic(elf, DT_RELA, &table) || !usp_elf_dynamic(elf, DT_RELASZ, &size))
        return false;
    struct bytes relocations = bytes_slice(usp_elf_bytes_at(elf, table), 0, size);
    struct elf_symbols symbols = usp_elf_symbols(elf, SHT_DYNSYM);
    Elf64_Rela relocation;
    for (size_t at = 0; bytes_copy(relocations, at, &relocation, sizeof relocation);
         at += sizeof relocation) {
        size_t index = ELF64_R_SYM(relocation.r_info);
        Elf64_Sym symbol;
        if (ELF64_R_TYPE(relocation.r_info) == R_X86_64_DTPMOD64 &&
            (!index ||
             (usp_elf_symbol(&symbols, index, &symbol) && symbol.st_shndx != SHN_UNDEF))) {
            *slot = relocation.r_offset;
            return true;
        }
    }
    return false;
}
