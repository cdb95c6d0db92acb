/* Opening libdw over sections that lie anywhere in memory. */
#include "symbols/dwarf/sections.h"

#include <pthread.h>
#include <stdlib.h>

#define BOTH_NAMES(name)                      \
    {                                         \
        ".debug_" name, ".debug_" name ".dwo" \
    }

static const char *const names[DEBUG_SECTIONS][2] = {
    [DEBUG_INFO] = BOTH_NAMES("info"),
    [DEBUG_STR] = BOTH_NAMES("str"),
    [DEBUG_LINE] = BOTH_NAMES("line"),
    [DEBUG_ABBREV] = BOTH_NAMES("abbrev"),
    [DEBUG_RANGES] = BOTH_NAMES("ranges"),
    [DEBUG_RNGLISTS] = BOTH_NAMES("rnglists"),
    [DEBUG_ARANGES] = BOTH_NAMES("aranges"),
    [DEBUG_LINE_STR] = BOTH_NAMES("line_str"),
    [DEBUG_STR_OFFSETS] = BOTH_NAMES("str_offsets"),
    [DEBUG_ADDR] = BOTH_NAMES("addr"),
};

const char *usp_dwarf_section_name(enum dwarf_section section, bool is_split)
{
    return names[section][is_split];
}

void usp_dwarf_sections_free(struct dwarf_sections *sections)
{
    for (size_t i = 0; i < DEBUG_SECTIONS; i++)
        free(sections->of[i].owned);
    *sections = (struct dwarf_sections){0};
}

/* An ELF file with the right section names, and one byte in each section. */
static void lay_out_shell(struct libdw *libdw, bool is_split)
{
    const char *start = (const char *)&libdw->shell;
    libdw->shell.header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_version = EV_CURRENT,
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_shoff = (const char *)libdw->shell.sections - start,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = DEBUG_SECTIONS + 2,
        .e_shstrndx = DEBUG_SECTIONS + 1,
    };
    char *name = libdw->shell.names + 1;
    for (size_t i = 0; i < DEBUG_SECTIONS; i++) {
        libdw->shell.sections[i + 1] = (Elf64_Shdr){
            .sh_name = name - libdw->shell.names, .sh_type = SHT_PROGBITS, .sh_size = 1};
        name = stpcpy(name, names[i][is_split]) + 1;
    }
    libdw->shell.sections[DEBUG_SECTIONS + 1] =
        (Elf64_Shdr){.sh_type = SHT_STRTAB,
                     .sh_offset = libdw->shell.names - start,
                     .sh_size = sizeof libdw->shell.names};
}

static bool point_at(Elf_Data *data, struct bytes bytes)
{
    if (data) {
        data->d_buf = (void *)bytes.data;
        data->d_size = bytes.size;
    }
    return data;
}

static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

bool usp_libdw_open(struct libdw *libdw, const struct dwarf_sections *sections, bool is_split)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libelf);
    *libdw = (struct libdw){0};
    lay_out_shell(libdw, is_split);
    libdw->elf = elf_memory((char *)&libdw->shell, sizeof libdw->shell);
    for (size_t i = 0; i < DEBUG_SECTIONS; i++) {
        struct bytes bytes = sections->of[i].bytes;
        while ((i == DEBUG_STR || i == DEBUG_LINE_STR) && bytes.size && bytes.data[bytes.size - 1])
            bytes.size--;
        /* Releases of libdw differ in which of the two views they take. */
        Elf_Scn *section = elf_getscn(libdw->elf, i + 1);
        if (!point_at(elf_getdata(section, NULL), bytes) ||
            !point_at(elf_rawdata(section, NULL), bytes))
            return false;
    }
    libdw->dwarf = dwarf_begin_elf(libdw->elf, DWARF_C_READ, NULL);
    return libdw->dwarf;
}

void usp_libdw_close(struct libdw *libdw)
{
    dwarf_end(libdw->dwarf);
    elf_end(libdw->elf);
    libdw->dwarf = NULL;
    libdw->elf = NULL;
}

const char *usp_die_string(Dwarf_Die *die, unsigned attribute)
{
    Dwarf_Attribute found;
    return dwarf_formstring(dwarf_attr(die, attribute, &found));
}

uint64_t usp_die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise)
{
    Dwarf_Attribute found;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, attribute, &found), &value) == 0 ? value : otherwise;
}
