/* Any bytes as an ELF file: every view of it must lie inside. */
#include "image/elf.h"
#include "support/fuzz.h"

static void read_segments(const struct elf *elf)
{
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        struct bytes bytes = usp_elf_segment_bytes(elf, &segment);
        touch_bytes(bytes);
        touch_bytes(usp_elf_bytes_at(elf, segment.p_vaddr + segment.p_filesz / 2));
        uint64_t bias;
        usp_elf_code_bias(elf, 0x10000, segment.p_memsz, segment.p_offset, &bias);

        struct reader notes = reader_over(bytes);
        struct elf_note note;
        while (segment.p_type == PT_NOTE && usp_elf_next_note(&notes, segment.p_align, &note)) {
            touch_string(note.owner);
            touch_bytes(note.payload);
        }
    }
}

static void read_symbols(const struct elf *elf, uint32_t type)
{
    struct elf_symbols symbols = usp_elf_symbols(elf, type);
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++)
        touch_string(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct elf elf;
    if (usp_elf_open(&elf, (struct bytes){data, size}))
        return 0;
    read_segments(&elf);
    Elf64_Shdr section;
    for (size_t i = 0; usp_elf_section(&elf, i, &section); i++) {
        touch_string(usp_elf_section_name(&elf, &section));
        touch_bytes(usp_elf_section_bytes(&elf, &section));
    }
    usp_elf_find_section(&elf, ".text", &section);
    read_symbols(&elf, SHT_SYMTAB);
    read_symbols(&elf, SHT_DYNSYM);
    touch_bytes(usp_elf_build_id(&elf));
    uint64_t value;
    usp_elf_dynamic(&elf, DT_SONAME, &value);
    return 0;
}
