/* Looks through the loaded modules' dynamic symbols. See original.h. */
#include "compat/original.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>

enum { RECORD_SHIFT = 48 };

static uint64_t definition_in(const struct elf *elf, const char *name)
{
    struct elf_symbols symbols = usp_elf_symbols(elf, SHT_DYNSYM);
    Elf64_Sym symbol;
    const char *text;
    for (size_t i = 0; (text = usp_elf_symbol(&symbols, i, &symbol)); i++)
        if (symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
            strcmp(text, name) == 0)
            return elf->bias + symbol.st_value;
    return 0;
}

uint64_t usp_original_beside(uint64_t address, const char *name)
{
    struct module module;
    return usp_module_find(address, &module) ? definition_in(&module.elf, name) : 0;
}

struct search {
    const struct original *original;
    uint64_t address;
};

static int search_module(struct dl_phdr_info *module, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    const char *library = search->original->library, *slash = strrchr(module->dlpi_name, '/');
    /* The program is left out: what it defines comes before us, and may be what has called us. */
    if (!slash || (library && strcmp(slash + 1, library) != 0))
        return 0;
    struct elf elf;
    Elf64_Phdr own_segment;
    usp_elf_open_loaded(&elf,
                        (struct bytes){(const uint8_t *)module->dlpi_phdr,
                                       module->dlpi_phnum * sizeof *module->dlpi_phdr},
                        module->dlpi_addr);
    if (!usp_elf_segment_at(&elf, (uintptr_t)search_module - elf.bias, &own_segment))
        search->address = definition_in(&elf, search->original->name);
    return search->address != 0;
}

void *usp_original_find(struct original *original)
{
    uint64_t found = atomic_load(&original->found);
    const struct module_record *record = usp_module_record(found >> RECORD_SHIFT);
    if (record && module_record_is_loaded(record))
        return (void *)(found & ((1ULL << RECORD_SHIFT) - 1));

    struct search search = {original, 0};
    if (dl_iterate_phdr(search_module, &search))
        atomic_store(&original->found,
                     (uint64_t)usp_module_number(search.address) << RECORD_SHIFT | search.address);
    return (void *)search.address;
}

void *usp_original_load(struct original *original)
{
    void *function = usp_original_find(original);
    if (function)
        return function;
    int saved_errno = errno;
    void *library = dlopen(original->library, RTLD_NOW);
    function = library ? dlsym(library, original->name) : NULL;
    errno = saved_errno;
    return function;
}

struct dwarf_eh_bases {
    uint64_t text, data, function;
};
const void *_Unwind_Find_FDE(const void *address, struct dwarf_eh_bases *bases)
    __attribute__((weak, visibility("default")));

uint64_t usp_libgcc_function_at(uint64_t address)
{
    /* Frames are registered with whichever unwinder comes first, so the loader's choice is right.
     * libgcc asks that one too. */
    __typeof__(&_Unwind_Find_FDE) find_fde =
        _Unwind_Find_FDE ? _Unwind_Find_FDE
                         : ORIGINAL_BY(usp_original_find, LIBGCC, _Unwind_Find_FDE);
    struct dwarf_eh_bases bases;
    return find_fde && find_fde((const void *)address, &bases) ? bases.function : 0;
}
