/* ELF's records, from either class into the 64-bit one. */
#include "image/elf.h"

bool usp_elf_read_header(const struct elf *elf, struct bytes bytes, Elf64_Ehdr *header)
{
    Elf32_Ehdr narrow;
    if (!elf->is_32_bit)
        return bytes_copy(bytes, 0, header, sizeof *header);
    if (!bytes_copy(bytes, 0, &narrow, sizeof narrow))
        return false;
    *header = (Elf64_Ehdr){
        .e_entry = narrow.e_entry, .e_phoff = narrow.e_phoff, .e_shoff = narrow.e_shoff};
    /* The fields on either side of those are the same in both classes. */
    memcpy(header, &narrow, offsetof(Elf32_Ehdr, e_entry));
    memcpy((char *)header + offsetof(Elf64_Ehdr, e_flags),
           bytes.data + offsetof(Elf32_Ehdr, e_flags),
           sizeof narrow - offsetof(Elf32_Ehdr, e_flags));
    return true;
}

bool usp_elf_read_segment(const struct elf *elf, struct bytes bytes, Elf64_Phdr *segment)
{
    Elf32_Phdr narrow;
    if (!elf->is_32_bit)
        return bytes_copy(bytes, 0, segment, sizeof *segment);
    if (!bytes_copy(bytes, 0, &narrow, sizeof narrow))
        return false;
    *segment = (Elf64_Phdr){narrow.p_type,  narrow.p_flags,  narrow.p_offset, narrow.p_vaddr,
                            narrow.p_paddr, narrow.p_filesz, narrow.p_memsz,  narrow.p_align};
    return true;
}

bool usp_elf_read_section(const struct elf *elf, struct bytes bytes, Elf64_Shdr *section)
{
    Elf32_Shdr narrow;
    if (!elf->is_32_bit)
        return bytes_copy(bytes, 0, section, sizeof *section);
    if (!bytes_copy(bytes, 0, &narrow, sizeof narrow))
        return false;
    *section = (Elf64_Shdr){narrow.sh_name,      narrow.sh_type,   narrow.sh_flags, narrow.sh_addr,
                            narrow.sh_offset,    narrow.sh_size,   narrow.sh_link,  narrow.sh_info,
                            narrow.sh_addralign, narrow.sh_entsize};
    return true;
}

bool usp_elf_find_tag(struct bytes pairs, size_t word_size, uint64_t tag, uint64_t *value)
{
    struct reader reader = reader_over(pairs);
    for (uint64_t each; (each = read_unsigned(&reader, word_size)) != 0;) {
        uint64_t its_value = read_unsigned(&reader, word_size);
        if (each == tag && !reader.failed) {
            *value = its_value;
            return true;
        }
    }
    return false;
}
