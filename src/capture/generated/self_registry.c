/* Finds the registries of rules/registered.h in this process, and reads them through the kernel,
 * since another thread may be freeing what they list.
 */
#include "capture/generated/self_registry.h"

#include "capture/caches.h"
#include "capture/memory.h"
#include "capture/module_record.h"
#include "rules/registered.h"

extern const char gdb_descriptor[] __asm__("__jit_debug_descriptor") __attribute__((weak));

static bool copy(void *unused, uint64_t address, void *out, size_t size)
{
    (void)unused;
    return usp_memory_copy(address, out, size);
}

static __attribute__((noinline)) void find_libgcc(struct registry *registry)
{
    /* A search of the loader's list costs four system calls a module. */
    static _Atomic uint32_t last_number;
    const struct module_record *last = usp_module_record(last_number);
    struct module module;
    if (!last || !module_record_is_loaded(last) || !usp_module_find(last->code_start, &module)) {
        if (!usp_module_find_named("libgcc_s.so.1", &module))
            return;
        if (cache_is_on(CACHE_LIBGCC))
            last_number = usp_module_number(module.start);
    }
    usp_registry_use_libgcc(registry, &module.elf, module.elf.bias);
}

bool usp_self_generated_row(struct space *space, uint64_t address, struct row *row,
                            uint64_t *function)
{
    struct registry registry = {space->arch, copy, .jit_descriptor = (uintptr_t)gdb_descriptor};
    find_libgcc(&registry);
    if ((!registry.variables && !registry.jit_descriptor) ||
        !(registry.scratch = usp_memory_map(REGISTRY_SCRATCH_BYTES)))
        return false;
    bool found = usp_registered_row(&registry, address, row, function);
    usp_memory_unmap(registry.scratch, REGISTRY_SCRATCH_BYTES);
    return found;
}
