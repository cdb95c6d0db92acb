/* Names for addresses in this process.
 *
 * 1. A library can take the place of one that was closed, so a call asks the loader what is there
 *    now, unless the address is in a module that can't be unloaded.
 * 2. Handles are never closed, since callers keep their strings. So their list only grows, and is
 *    read with no lock.
 */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "capture/options.h"
#include "report/module_file.h"
#include "symbols/symbols.h"

struct known {
    const struct known *next;
    struct unspool_symbols *symbols;
    uint64_t start, size, bias; /* a segment that is there for good, if it has a size */
    char path[];
};

static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
static const struct known *_Atomic known_modules;

/* Under the lock. A library should neither start threads nor write files unasked. */
static unsigned flags = UNSPOOL_SYMBOLS_NO_THREADS | UNSPOOL_SYMBOLS_NO_CACHE;
static char *debug_directories;

/* Whether the file is what is loaded: by build id, or else by its layout and the code in
 * question. */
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

static struct unspool_symbols *open_module(const struct module *module, uint64_t address)
{
    char path[PATH_MAX];
    struct module_file file;
    usp_open_module_file(module, &file, path);
    /* Without the file, its build id may still lead to a debug file. */
    struct symbols_origin origin = {.fd = file.fd,
                                    .path = path,
                                    .build_id = usp_elf_build_id(&module->elf),
                                    .root_fd = -1,
                                    .debug_directories = debug_directories,
                                    .flags = flags};
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (module->start == (uintptr_t)vdso)
        origin.bytes = (struct bytes){(const uint8_t *)vdso,
                                      vdso->e_shoff + vdso->e_shnum * sizeof(Elf64_Shdr)};
    const char *why;
    struct unspool_symbols *symbols = usp_symbols_open(&origin, &why);
    usp_close_module_file(&file);
    if (!symbols || is_loaded_from(module, usp_symbols_elf(symbols), address))
        return symbols;
    unspool_symbols_close(symbols);
    errno = ENOENT;
    return NULL;
}

static struct unspool_symbols *find_known(const struct module *module, uint64_t address)
{
    for (const struct known *each = known_modules; each; each = each->next)
        if (strcmp(each->path, module->path) == 0 &&
            is_loaded_from(module, usp_symbols_elf(each->symbols), address))
            return each->symbols;
    return NULL;
}

static struct unspool_symbols *add_known(const struct module *module, uint64_t address)
{
    struct known *added = malloc(sizeof *added + strlen(module->path) + 1);
    struct unspool_symbols *symbols = added ? open_module(module, address) : NULL;
    if (!symbols) {
        free(added);
        return NULL;
    }
    Elf64_Phdr segment;
    *added = (struct known){known_modules, symbols, .bias = module->elf.bias};
    if (module->permanent && usp_elf_segment_at(&module->elf, address, &segment)) {
        added->start = segment.p_vaddr + added->bias;
        added->size = segment.p_memsz;
    }
    strcpy(added->path, module->path);
    known_modules = added;
    return symbols;
}

int unspool_symbolize(const void *address, struct unspool_location *locations, int size)
{
    for (const struct known *each = known_modules; each; each = each->next)
        if ((uintptr_t)address - each->start < each->size)
            return unspool_symbols_lookup(each->symbols, (uintptr_t)address - each->bias, locations,
                                          size);
    struct module module;
    if (!usp_module_find((uintptr_t)address, &module))
        return 0;
    uint64_t link_time = (uintptr_t)address - module.elf.bias;
    struct unspool_symbols *symbols = find_known(&module, link_time);
    if (!symbols) {
        pthread_mutex_lock(&adding);
        if (!(symbols = find_known(&module, link_time)))
            symbols = add_known(&module, link_time);
        pthread_mutex_unlock(&adding);
    }
    return symbols ? unspool_symbols_lookup(symbols, link_time, locations, size) : -1;
}

int unspool_symbolize_configure(const struct unspool_symbols_options *options)
{
    struct unspool_symbols_options known;
    if (!read_options(&known, sizeof known, options) || known.root) {
        errno = EINVAL;
        return -1;
    }
    char *directories = known.debug_directories ? strdup(known.debug_directories) : NULL;
    if (known.debug_directories && !directories)
        return -1;
    pthread_mutex_lock(&adding);
    flags = known.flags;
    free(debug_directories);
    debug_directories = directories;
    pthread_mutex_unlock(&adding);
    return 0;
}
