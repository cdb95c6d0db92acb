/* Follows r_debug, as a debugger does. */
#include "target/loader.h"

enum { MAX_MODULES = 1 << 14, MAX_NAMESPACES = 16, PROBES = 5, PROBE_BYTES = 64 };

static bool fetch(const struct memory *memory, uint64_t address, void *out, size_t size)
{
    return address && memory->read(memory->context, address, out, size);
}

/* Reads `count` words of the process that `elf` is part of. */
static bool fetch_words(const struct memory *memory, const struct elf *elf, uint64_t address,
                        uint64_t *words, size_t count)
{
    if (!fetch(memory, address, words, count * elf_word_size(elf)))
        return false;
    words_widen(words, count, elf_word_size(elf));
    return true;
}

static uint64_t exported(const struct elf *elf, const char *wanted)
{
    struct elf_symbols symbols = usp_elf_symbols(elf, SHT_DYNSYM);
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++)
        if (symbol.st_shndx != SHN_UNDEF && strcmp(name, wanted) == 0)
            return symbol.st_value;
    return 0;
}

bool is_dynamic_loader(const struct elf *elf)
{
    uint64_t unused;
    return !usp_elf_dynamic(elf, DT_NEEDED, &unused) && !usp_elf_dynamic(elf, DT_DEBUG, &unused) &&
           (exported(elf, "_r_debug") || exported(elf, "_dl_debug_addr"));
}

/* A program has its address in DT_DEBUG. glibc's loader exports it, and musl's a pointer to it. */
static uint64_t find_r_debug(const struct memory *memory, const struct elf *started, uint64_t bias)
{
    uint64_t address = 0;
    if (is_dynamic_loader(started)) {
        if (!exported(started, "_dl_debug_addr"))
            return bias + exported(started, "_r_debug");
        fetch_words(memory, started, bias + exported(started, "_dl_debug_addr"), &address, 1);
        return address;
    }
    Elf64_Phdr dynamic;
    uint64_t entry[2]; /* a tag and its value */
    if (!usp_elf_find_segment(started, PT_DYNAMIC, &dynamic))
        return 0;
    for (uint64_t at = bias + dynamic.p_vaddr;
         fetch_words(memory, started, at, entry, 2) && entry[0] != DT_NULL;
         at += ELF_SIZE(started, Dyn))
        if (entry[0] == DT_DEBUG)
            return entry[1];
    return 0;
}

GArray *loader_modules(const struct memory *memory, const struct elf *started, uint64_t bias)
{
    enum { VERSION, FIRST_LINK, DEBUG_WORDS = 5 };  /* struct r_debug */
    enum { BIAS, NAME, DYNAMIC, NEXT, LINK_WORDS }; /* struct link_map */
    GArray *modules = g_array_new(false, false, sizeof(struct loader_module));
    uint64_t at = find_r_debug(memory, started, bias), debug[DEBUG_WORDS];
    for (int i = 0; i < MAX_NAMESPACES && fetch_words(memory, started, at, debug, DEBUG_WORDS);
         i++) {
        uint64_t link[LINK_WORDS] = {[NEXT] = debug[FIRST_LINK]};
        while (modules->len < MAX_MODULES &&
               fetch_words(memory, started, link[NEXT], link, LINK_WORDS)) {
            struct loader_module module = {link[BIAS], link[DYNAMIC], link[NAME]};
            g_array_append_val(modules, module);
        }
        /* From version 2 on, a link to the next namespace follows. */
        if ((int32_t)debug[VERSION] < 2 ||
            !fetch_words(memory, started, at + DEBUG_WORDS * elf_word_size(started), &at, 1))
            break;
    }
    return modules;
}

const struct loader_module *loader_module_at(const GArray *modules, uint64_t address)
{
    const struct loader_module *nearest = NULL;
    for (size_t i = 0; i < modules->len; i++) {
        const struct loader_module *module = &g_array_index(modules, struct loader_module, i);
        if (module->bias <= address && address < module->dynamic &&
            (!nearest || module->dynamic < nearest->dynamic))
            nearest = module;
    }
    return nearest;
}

bool loader_read_path(const struct memory *memory, uint64_t address, char path[PATH_MAX])
{
    for (size_t i = 0; i < PATH_MAX && fetch(memory, address + i, &path[i], 1); i++)
        if (path[i] == '\0')
            return i > 0;
    return false;
}

/* The majority of a few probes decides, since code may hold breakpoints and patches. */
static enum likeness probe(const struct memory *memory, uint64_t address, struct bytes code)
{
    static const uint8_t zeros[PROBE_BYTES];
    size_t size = MIN(code.size, PROBE_BYTES);
    unsigned same = 0, blank = 0;
    for (size_t i = 0; i < PROBES; i++) {
        uint8_t found[PROBE_BYTES];
        size_t offset = (code.size - size) * i / (PROBES - 1);
        if (!fetch(memory, address + offset, found, size))
            return CODE_UNREADABLE;
        if (bytes_equal((struct bytes){found, size}, bytes_slice(code, offset, size)))
            same++;
        else if (memcmp(found, zeros, size) == 0)
            blank++;
    }
    if (same > PROBES / 2)
        return CODE_SAME;
    return same + blank > PROBES / 2 ? CODE_BLANK : CODE_DIFFERS;
}

enum likeness compare_with_code(const struct memory *memory, uint64_t start, uint64_t end,
                                const struct elf *elf, uint64_t bias)
{
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        struct bytes code = usp_elf_segment_bytes(elf, &segment);
        uint64_t base = bias + segment.p_vaddr;
        uint64_t low = MAX(start, base), high = MIN(end, base + code.size);
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) && low < high)
            return probe(memory, low, bytes_slice(code, low - base, high - low));
    }
    return CODE_DIFFERS;
}
