/* Finds a binary's CFI sections. */
#include "rules/cfi_entry.h"

/* .eh_frame_hdr points to the section, and usually holds its search table. */
static void open_by_header(struct cfi *cfi, const Elf64_Phdr *segment)
{
    struct cfi header = {.arch = cfi->arch,
                         .section = usp_elf_segment_bytes(cfi->elf, segment),
                         .address = segment->p_vaddr,
                         .data_base = segment->p_vaddr,
                         .elf = cfi->elf};
    struct reader reader = reader_over(header.section);
    uint8_t version = read_u8(&reader);
    uint8_t section_encoding = read_u8(&reader);
    uint8_t count_encoding = read_u8(&reader);
    uint8_t index_encoding = read_u8(&reader);
    cfi->address = usp_cfi_read_pointer(&header, &reader, section_encoding, 0);
    if (version != 1 || reader.failed)
        return;
    cfi->section = usp_elf_bytes_at(cfi->elf, cfi->address);

    if (index_encoding != (POINTER_DATA_RELATIVE | POINTER_SDATA4))
        return;
    header.elf = NULL; /* a count is no address, so it has no bias */
    uint64_t count = usp_cfi_read_pointer(&header, &reader, count_encoding, 0);
    if (count <= UINT32_MAX)
        cfi->index = read_bytes(&reader, count * sizeof(struct cfi_index_entry));
    cfi->index_base = segment->p_vaddr;
}

/* Whether the section starts with a CIE that its first FDE uses, for code of this binary. */
static bool looks_like_eh_frame(const struct cfi *cfi)
{
    uint32_t cie_length;
    struct fde fde = {0};
    Elf64_Phdr code;
    return bytes_copy(cfi->section, 0, &cie_length, sizeof cie_length) &&
           usp_cfi_read_fde(cfi, 4ULL + cie_length, &fde) && fde.cie.offset == 0 &&
           usp_elf_segment_at(cfi->elf, fde.start, &code) && (code.p_flags & PF_X);
}

static bool open_by_looks_in(struct cfi *cfi, const Elf64_Phdr *segment)
{
    static const uint8_t cie_after_length[] = {0, 0, 0, 0, 1, 'z'};
    struct bytes contents = usp_elf_segment_bytes(cfi->elf, segment);
    for (size_t at = 0; at + 4 + sizeof cie_after_length <= contents.size; at += 4) {
        if (memcmp(contents.data + at + 4, cie_after_length, sizeof cie_after_length) != 0)
            continue;
        cfi->section = bytes_from(contents, at);
        cfi->address = segment->p_vaddr + at;
        if (looks_like_eh_frame(cfi))
            return true;
    }
    cfi->section = (struct bytes){0};
    return false;
}

/* `gcc -static` writes no header, and a loaded module has no section headers. */
static void open_by_looks(struct cfi *cfi)
{
    /* Constants follow code, so going backwards spares reading the code. */
    Elf64_Phdr segment;
    for (size_t i = cfi->elf->segments.size / ELF_SIZE(cfi->elf, Phdr); i-- > 0;)
        if (usp_elf_segment(cfi->elf, i, &segment) && segment.p_type == PT_LOAD &&
            !(segment.p_flags & PF_W) && open_by_looks_in(cfi, &segment))
            return;
}

bool usp_cfi_open_eh_frame(struct cfi *cfi, const struct arch *arch, const struct elf *elf)
{
    *cfi = (struct cfi){.arch = arch, .elf = elf};
    Elf64_Shdr section;
    if (usp_elf_find_section(elf, ".text", &section))
        cfi->text_base = section.sh_addr;
    if (usp_elf_find_section(elf, ".got", &section))
        cfi->data_base = section.sh_addr;

    Elf64_Phdr header;
    bool has_header = usp_elf_find_segment(elf, PT_GNU_EH_FRAME, &header);
    if (has_header)
        open_by_header(cfi, &header);

    if (usp_elf_find_section(elf, ".eh_frame", &section)) {
        cfi->section = usp_elf_section_bytes(elf, &section);
        cfi->address = section.sh_addr;
    } else if (!has_header && !elf->section_names.size) {
        open_by_looks(cfi);
    }
    return cfi->section.size != 0;
}

void usp_cfi_open_debug_frame(struct cfi *cfi, const struct arch *arch, struct bytes section)
{
    *cfi = (struct cfi){.arch = arch, .section = section, .is_debug_frame = true};
}
