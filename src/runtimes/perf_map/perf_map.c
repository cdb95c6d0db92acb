/* Any JIT that names its code for perf, in a perf map or a jitdump. */
#include "runtimes/perf_map/names.h"
#include "runtimes/runtime.h"

static void on_mapping(struct runtime_process *process, const struct mapping *mapping)
{
    bool is_dump = jit_is_dump(mapping->path);
    if (!process->state && (is_dump || !mapping->path))
        process->state = jit_names_new(process->layout->pid);
    if (is_dump)
        jit_names_add_dump(process->state, mapping->path);
}

static void detach(void *names)
{
    jit_names_free(names);
}

static const char *name_code(struct runtime_process *process, uint64_t address, uint64_t time_ns)
{
    return process->state ? jit_names_find(process->state, address, time_ns) : NULL;
}

static bool find_cfi(struct runtime_process *process, uint64_t address, uint64_t time_ns,
                     struct cfi *cfi)
{
    return process->state && jit_names_find_cfi(process->state, address, time_ns, cfi);
}

const struct runtime perf_map_runtime = {
    .name = "perf_map",
    .on_mapping = on_mapping,
    .detach = detach,
    .name_code = name_code,
    .find_cfi = find_cfi,
};
