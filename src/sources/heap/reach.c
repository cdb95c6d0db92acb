/* Tells from a program's file whether its allocations will pass through the hooks. */
#include "sources/heap/heap.h"

#include "runtimes/runtimes.h"
#include "sources/preloading.h"

/* The loader prefers a program's own malloc to ours. The others are the names that allocators take
 * when they are linked in beside libc's. */
static const char *allocator_in(const struct elf *elf, uint32_t table)
{
    static const char *const others[] = {
        "je_malloc", "je_mallocx", "_rjem_malloc",      "_rjem_mallocx",
        "mallocx",   "mi_malloc",  "mi_malloc_aligned", "tc_malloc",
        "rpmalloc",  "sn_malloc",  "sn_rust_alloc",     "dlmalloc",
        NULL};
    struct elf_symbols symbols = usp_elf_symbols(elf, table);
    Elf64_Sym symbol;
    const char *name;
    for (size_t i = 0; (name = usp_elf_symbol(&symbols, i, &symbol)); i++)
        if (symbol.st_shndx != SHN_UNDEF && strstr(name, "alloc") &&
            (g_str_equal(name, "malloc") || g_strv_contains(others, name)))
            return name;
    return NULL;
}

static char *runtime_obstacle(const struct binary *program)
{
    uint32_t used = runtimes_used_by(program);
    for (unsigned i = 0; runtimes[i]; i++)
        if (used >> i & 1 && runtimes[i]->has_own_heap)
            return g_strdup_printf("%s has a heap of its own", runtimes[i]->title);
    return NULL;
}

static char *obstacle_in(const char *path)
{
    struct binary *program = binary_open(path, NULL);
    const char *allocator = program ? allocator_in(&program->elf, SHT_DYNSYM) : NULL;
    /* An interpreter may carry an allocator that only some of its builds use. */
    if (program && !allocator && !runtimes_used_by(program))
        allocator = allocator_in(&program->elf, SHT_SYMTAB);
    char *obstacle = program ? runtime_obstacle(program) : NULL;
    if (!obstacle)
        obstacle = g_strdup(preloading_obstacle(path));
    if (!obstacle && allocator)
        obstacle = g_strdup_printf("it has an allocator linked in (%s)", allocator);
    binary_unref(program);
    return obstacle;
}

char *heap_warning(const char *command)
{
    g_autofree char *found = g_find_program_in_path(command);
    g_autofree char *path = found ? launch_interpreter(&(struct launch){.program = found}) : NULL;
    g_autofree char *obstacle = path ? obstacle_in(path) : NULL;
    if (!obstacle)
        return NULL;
    return g_strdup_printf("--heap will miss what %s allocates, since %s; `unspool record -e "
                           "page-faults` shows where its memory grows",
                           command, obstacle);
}
