/* Follows r_debug, as a debugger does. */
#include "target/loader.h"

#include <link.h>

enum { MAX_MODULES = 1 << 14, MAX_NAMESPACES = 16, PROBES = 5, PROBE_BYTES = 64 };

static bool fetch(const struct memory *memory, uint64_t address, void *out, size_t size)
{
    return address && memory->read(memory->context, address, out, size);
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
        fetch(memory, bias + exported(started, "_dl_debug_addr"), &address, sizeof address);
        return address;
    }
    Elf64_Phdr dynamic;
    Elf64_Dyn entry;
    if (!usp_elf_find_segment(started, PT_DYNAMIC, &dynamic))
        return 0;
    for (uint64_t at = bias + dynamic.p_vaddr;
         fetch(memory, at, &entry, sizeof entry) && entry.d_tag != DT_NULL; at += sizeof entry)
        if (entry.d_tag == DT_DEBUG)
            return entry.d_un.d_ptr;
    return 0;
}

GArray *loader_modules(const struct memory *memory, const struct elf *started, uint64_t bias)
{
    GArray *modules = g_array_new(false, false, sizeof(struct loader_module));
    uint64_t at = find_r_debug(memory, started, bias);
    struct r_debug debug;
    for (int i = 0; i < MAX_NAMESPACES && fetch(memory, at, &debug, sizeof debug); i++) {
        struct link_map link = {.l_next = debug.r_map};
        while (modules->len < MAX_MODULES &&
               fetch(memory, (uintptr_t)link.l_next, &link, sizeof link)) {
            struct loader_module module = {link.l_addr, (uintptr_t)link.l_ld,
                                           (uintptr_t)link.l_name};
            g_array_append_val(modules, module);
        }
        /* From version 2 on, a link to the next namespace follows. */
        if (debug.r_version < 2 || !fetch(memory, at + sizeof debug, &at, sizeof at))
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
        if (memcmp(found, code.data + offset, size) == 0)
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
