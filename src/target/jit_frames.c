/* Finds the registries of rules/registered.h by the symbols of a process's binaries. */
#include "target/jit_frames.h"

#include "rules/registered.h"
#include "runtimes/runtimes.h"
#include "target/procfs.h"

/* Kept with a binary. Addresses are link-time ones, and 0 for none. */
struct anchors {
    uint64_t variables, variables_size, jit_descriptor;
};

static G_DEFINE_QUARK(anchors, anchors);

static bool is_libgcc_root(const char *name)
{
    static const char *const roots[] = {"seen_objects", "unseen_objects", "registered_frames",
                                        NULL};
    return g_strv_contains(roots, name);
}

/* A static copy of libgcc is known only by its symbols, which lie side by side. */
static void find_symbols(struct anchors *anchors, struct elf_symbols symbols)
{
    enum { NEAR = 256 };
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++) {
        if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || symbol.st_shndx == SHN_UNDEF)
            continue;
        if (strcmp(name, "__jit_debug_descriptor") == 0) {
            anchors->jit_descriptor = symbol.st_value;
        } else if (is_libgcc_root(name)) {
            uint64_t start = symbol.st_value, end = start + (symbols.is_32_bit ? 4 : 8);
            if (anchors->variables - start + NEAR < 2UL * NEAR) {
                end = MAX(end, anchors->variables + anchors->variables_size);
                start = MIN(start, anchors->variables);
            }
            anchors->variables = start;
            anchors->variables_size = end - start;
        }
    }
}

static const struct anchors *anchors_of(struct binary *binary)
{
    struct anchors *anchors = g_datalist_id_get_data(&binary->attachments, anchors_quark());
    if (anchors)
        return anchors;
    anchors = g_new0(struct anchors, 1);
    g_datalist_id_set_data_full(&binary->attachments, anchors_quark(), anchors, g_free);
    if (strstr(binary->path, "/libgcc_s")) {
        struct registry registry = {0};
        usp_registry_use_libgcc(&registry, &binary->elf, 0);
        *anchors = (struct anchors){registry.variables, registry.variables_size, 0};
        return anchors;
    }
    struct elf_symbols symbols = usp_elf_symbols(&binary->elf, SHT_SYMTAB);
    find_symbols(anchors,
                 symbols.entries.size ? symbols : usp_elf_symbols(&binary->elf, SHT_DYNSYM));
    binary_release_pages(binary);
    return anchors;
}

/* A copy of the stack does not hold the registries, so they are read as they are now. */
static bool read_process(void *layout, uint64_t address, void *out, size_t size)
{
    return process_read(((const struct layout *)layout)->pid, address, out, size);
}

bool jit_frames_row(const struct layout *layout, const struct memory *memory, uint64_t address,
                    struct row *row, uint64_t *function)
{
    static uint8_t scratch[REGISTRY_SCRATCH_BYTES];
    bool is_copy = memory->read_generated;
    struct registry registry = {usp_arch_for(layout->machine),
                                is_copy ? read_process : memory->read,
                                is_copy ? (void *)layout : memory->context, .scratch = scratch};
    struct cfi dumped = {.arch = registry.arch};
    if (runtimes_find_cfi(layout, address, memory->time_ns, &dumped) &&
        usp_generated_row_in(&dumped, address, row, function))
        return true;

    const struct binary *last = NULL;
    for (size_t i = 0; i < layout->mappings->len; i++) {
        const struct mapping *mapping = &g_array_index(layout->mappings, struct mapping, i);
        if (!mapping->binary || mapping->binary == last)
            continue;
        last = mapping->binary;
        const struct anchors *anchors = anchors_of(mapping->binary);
        registry.variables = anchors->variables + mapping->bias;
        registry.variables_size = anchors->variables_size;
        registry.jit_descriptor =
            anchors->jit_descriptor ? anchors->jit_descriptor + mapping->bias : 0;
        if (usp_registered_row(&registry, address, row, function))
            return true;
    }
    return false;
}
