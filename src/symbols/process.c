/* Names for addresses in this process.
 *
 * A library can take the place of one that was closed, so every call asks the loader what is there
 * now. Handles are never closed, since callers keep their strings.
 */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "capture/module.h"
#include "symbols/symbols.h"

struct known {
    struct known *next;
    struct unspool_symbols *symbols;
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct known *known_modules;

/* Whether the file is what is loaded: by build id, or else by its layout and
 * the code in question. */
static bool is_loaded_from(const struct module *module, const struct elf *file, uint64_t address)
{
    struct bytes id = usp_elf_build_id(&module->elf);
    if (id.size)
        return bytes_equal(id, usp_elf_build_id(file));
    enum { COMPARED = 64 };
    struct bytes loaded = usp_elf_bytes_at(&module->elf, address);
    size_t size = loaded.size < COMPARED ? loaded.size : COMPARED;
    return bytes_equal(module->elf.segments, file->segments) &&
           bytes_equal(bytes_slice(loaded, 0, size),
                       bytes_slice(usp_elf_bytes_at(file, address), 0, size));
}

static struct unspool_symbols *open_module(const struct module *module)
{
    struct symbols_origin origin = {
        .fd = -1, .path = module->path, .build_id = usp_elf_build_id(&module->elf), .root_fd = -1};
    char program[PATH_MAX];
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (module->start == (uintptr_t)vdso) {
        origin.bytes = (struct bytes){(const uint8_t *)vdso,
                                      vdso->e_shoff + vdso->e_shnum * sizeof(Elf64_Shdr)};
    } else if (!*module->path) {
        /* A program that was deleted or replaced has no real path, but the link still opens. */
        origin.path = realpath("/proc/self/exe", program) ? program : "/proc/self/exe";
        if (access(origin.path, R_OK) != 0)
            origin.path = (const char *)getauxval(AT_EXECFN);
    }
    const char *why;
    return usp_symbols_open(&origin, &why);
}

static struct unspool_symbols *symbols_of(const struct module *module, uint64_t address)
{
    for (const struct known *each = known_modules; each; each = each->next)
        if (strcmp(each->path, module->path) == 0 &&
            is_loaded_from(module, usp_symbols_elf(each->symbols), address))
            return each->symbols;

    struct unspool_symbols *symbols = open_module(module);
    if (!symbols)
        return NULL;
    bool matches = is_loaded_from(module, usp_symbols_elf(symbols), address);
    struct known *added = matches ? malloc(sizeof *added + strlen(module->path) + 1) : NULL;
    if (!added) {
        unspool_symbols_close(symbols);
        errno = matches ? ENOMEM : ENOENT;
        return NULL;
    }
    *added = (struct known){known_modules, symbols};
    strcpy(added->path, module->path);
    known_modules = added;
    return symbols;
}

int unspool_symbolize(const void *address, struct unspool_location *locations, int size)
{
    struct module module;
    if (!usp_module_find((uintptr_t)address, &module))
        return 0;
    uint64_t link_time = (uintptr_t)address - module.elf.bias;
    pthread_mutex_lock(&lock);
    struct unspool_symbols *symbols = symbols_of(&module, link_time);
    pthread_mutex_unlock(&lock);
    return symbols ? unspool_symbols_lookup(symbols, link_time, locations, size) : -1;
}
