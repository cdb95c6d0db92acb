/* Finds functions by their symbols, and USDT probes by their notes. */
#include "sources/events/probes.h"

#include "profile/short_name.h"
#include "sources/events/allocations.h"
#include "sources/events/files.h"
#include "sources/events/nearest.h"
#include "symbols/demangle.h"
#include "target/names.h"

enum { NT_STAPSDT = 3 };

static const uint32_t symbol_tables[] = {SHT_SYMTAB, SHT_DYNSYM};

static bool is_function(const Elf64_Sym *symbol)
{
    unsigned type = ELF64_ST_TYPE(symbol->st_info);
    return symbol->st_shndx != SHN_UNDEF && (type == STT_FUNC || type == STT_GNU_IFUNC);
}

struct binary *probe_plan_find_symbol(const struct probe_plan *plan, const char *name,
                                      Elf64_Sym *symbol)
{
    for (size_t file = 0; file < plan->files->len; file++) {
        struct binary *binary = plan->files->pdata[file];
        struct elf_symbols symbols = usp_elf_symbols(&binary->elf, SHT_DYNSYM);
        const char *own;
        for (size_t i = 0; binary->fd >= 0 && (own = usp_elf_symbol(&symbols, i, symbol)); i++)
            if (is_function(symbol) && g_str_equal(own, name))
                return ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? binary : NULL;
    }
    return NULL;
}

/* GCC's clones take a function's calls in its place. Its ".part" and ".cold" are only pieces. */
static bool is_or_clones(const char *name, const char *wanted)
{
    if (!g_str_has_prefix(name, wanted))
        return false;
    const char *rest = name + strlen(wanted);
    bool is_clone = g_str_has_prefix(rest, ".constprop.") || g_str_has_prefix(rest, ".isra.") ||
                    g_str_has_prefix(rest, ".lto_priv.") || g_str_has_prefix(rest, ".llvm.");
    return !*rest || *rest == '@' ||
           (is_clone && !strstr(rest, ".cold") && !strstr(rest, ".part."));
}

/* A mangled name holds the last identifier as it is, so few need demangling. With no parameters,
 * `wanted` stands for every overload. */
static bool demangles_to(const char *name, const char *wanted, struct nearest *nearest)
{
    g_autofree char *path = g_strndup(wanted, strcspn(wanted, "(<"));
    const char *last = strrchr(path, ':');
    g_autofree char *readable = strstr(name, last ? last + 1 : path) ? usp_demangle(name) : NULL;
    if (!readable || strstr(name, ".cold") || strstr(name, ".part."))
        return false;
    g_autofree char *bare = short_name(readable);
    nearest_offer(nearest, bare);
    return g_str_equal(readable, wanted) || g_str_equal(bare, wanted) ||
           (g_str_has_prefix(readable, wanted) && readable[strlen(wanted)] == '(');
}

struct search {
    struct probe_plan *plan;
    const struct event *event;
    struct function_wish wish;
    struct nearest nearest;
    unsigned found;
    bool offers; /* nothing was found, so this pass is for the nearest names */
};

static bool add_function(struct search *search, struct binary *binary, const Elf64_Sym *symbol,
                         GError **error)
{
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
        return fail_with(
            error, ERROR_UNSUPPORTED,
            "%s only chooses, at load time, among versions for different CPUs; name the "
            "version that a profile shows",
            search->event->symbol);
    search->found++;
    return probe_plan_add_function(search->plan, binary, symbol->st_value, symbol->st_size,
                                   search->wish, error);
}

static bool search_functions(struct search *search, struct binary *binary, GError **error)
{
    const char *wanted = search->event->symbol, *name;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    Elf64_Sym symbol;
    for (size_t table = 0; table < G_N_ELEMENTS(symbol_tables); table++) {
        struct elf_symbols symbols = usp_elf_symbols(&binary->elf, symbol_tables[table]);
        for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++) {
            if (!is_function(&symbol))
                continue;
            if (search->offers)
                nearest_offer(&search->nearest, name);
            else if ((is_or_clones(name, wanted) || demangles_to(name, wanted, &search->nearest)) &&
                     g_hash_table_add(seen, GSIZE_TO_POINTER(symbol.st_value)) &&
                     !add_function(search, binary, &symbol, error))
                return false;
        }
    }
    /* A debug file or a runtime's table may know more. */
    symbol = (Elf64_Sym){0};
    return !search->offers || !binary_symbols(binary) ||
           !usp_symbols_find_function(binary_symbols(binary), wanted, &symbol.st_value,
                                      &symbol.st_size) ||
           add_function(search, binary, &symbol, error);
}

/* A note has the probe's address, that of .stapsdt.base before any prelinking, its semaphore's,
 * and then its provider and name. */
static void search_notes(struct search *search, struct binary *binary)
{
    const struct elf *elf = &binary->elf;
    Elf64_Shdr section, base;
    if (!usp_elf_find_section(elf, ".note.stapsdt", &section))
        return;
    bool has_base = usp_elf_find_section(elf, ".stapsdt.base", &base);
    struct reader notes = reader_over(usp_elf_section_bytes(elf, &section));
    for (struct elf_note note; usp_elf_next_note(&notes, section.sh_addralign, &note);) {
        struct reader fields = reader_over(note.payload);
        struct probe probe = {binary, read_unsigned(&fields, elf_word_size(elf)), 0,
                              search->wish.role};
        uint64_t old_base = read_unsigned(&fields, elf_word_size(elf));
        uint64_t moved = has_base ? base.sh_addr - old_base : 0;
        probe.address += moved;
        probe.semaphore = read_unsigned(&fields, elf_word_size(elf));
        probe.semaphore += probe.semaphore ? moved : 0;
        struct bytes names = {fields.next, fields.left};
        const char *provider = bytes_string(names, 0);
        const char *name = provider ? bytes_string(names, strlen(provider) + 1) : NULL;
        if (note.type != NT_STAPSDT || !name)
            continue;
        g_autofree char *path = g_strconcat(provider, ":", name, NULL);
        nearest_offer(&search->nearest, path);
        if (g_str_equal(path, search->event->symbol)) {
            g_array_append_val(search->plan->probes, probe);
            search->found++;
        }
    }
}

/* The first file to have the name is the one that the loader would bind calls to. */
static bool search_files(struct search *search, const struct binary *only, GError **error)
{
    const GPtrArray *files = search->plan->files;
    for (size_t i = 0; i < files->len && !search->found; i++) {
        struct binary *binary = files->pdata[i];
        if ((only && binary != only) || binary->fd < 0)
            continue;
        if (search->event->type == EVENT_TYPE_USDT)
            search_notes(search, binary);
        else if (!search_functions(search, binary, error))
            return false;
    }
    return true;
}

static bool add_event(struct probe_plan *plan, const struct sampler_setup *setup, unsigned index,
                      GError **error)
{
    const struct event_options *events = &setup->options->events;
    const struct event *event = &events->each[index];
    const struct binary *only =
        event->file ? target_file_named(setup, plan->files, event->file, error) : NULL;
    if (event->file && !only)
        return false;
    bool is_usdt = event->type == EVENT_TYPE_USDT;
    struct search search = {.plan = plan,
                            .event = event,
                            .wish = {{.event = index, .flags = PROBE_ENTRY},
                                     .finds_exits = event_is_timed(events, index)},
                            .nearest = {.wanted = event->symbol}};
    bool works = search_files(&search, only, error);
    search.offers = true;
    works = works && search_files(&search, only, error);
    if (works && !search.found)
        works = nearest_fail(&search.nearest, error, "%s has no %s %s%s",
                             only         ? only->path
                             : setup->pid ? "it"
                                          : "libc",
                             is_usdt ? "USDT probe" : "function", event->symbol,
                             only ? "" : " (for another file, put FILE: before that)");
    nearest_clear(&search.nearest);
    return works;
}

bool probe_plan_make(struct probe_plan *plan, const struct sampler_setup *setup, GError **error)
{
    const struct event_options *events = &setup->options->events;
    *plan =
        (struct probe_plan){target_files(setup), g_array_new(false, false, sizeof(struct probe))};
    for (unsigned i = 0; i < events->count; i++)
        if ((1U << events->each[i].type & EVENTS_OF_UPROBES) && !add_event(plan, setup, i, error))
            return false;
    return !events->allocations || allocations_plan(plan, error);
}

void probe_plan_clear(struct probe_plan *plan)
{
    g_clear_pointer(&plan->probes, g_array_unref);
    g_clear_pointer(&plan->files, g_ptr_array_unref);
}
