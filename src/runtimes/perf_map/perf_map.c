/* Any JIT that names its code for perf, in a perf map or a jitdump. */
#include "runtimes/perf_map/names.h"
#include "runtimes/runtime.h"
#include "target/procfs.h"

/* A jitdump knows when each name held, so it comes first. That of .NET may have only its stubs. */
struct files {
    struct jit_names *dump, *map;
};

/* .NET writes neither file unless it is asked to. */
static void *open_binary(struct binary *binary)
{
    return g_str_has_suffix(binary->path, "/libcoreclr.so") ? g_malloc(1) : NULL;
}

static void attach(struct runtime_process *process)
{
    if (!process->module_count || !process->layout->pid)
        return;
    g_auto(GStrv) environment = procfs_strings(process->layout->pid, "environ");
    const char *value = g_environ_getenv(environment, "DOTNET_PerfMapEnabled");
    value = value ? value : g_environ_getenv(environment, "COMPlus_PerfMapEnabled");
    if (*environment && (!value || g_str_equal(value, "0")))
        process->problem = ".NET's methods show as [jit]; for their names, start it with "
                           "DOTNET_PerfMapEnabled=1 in its environment";
}

static void on_mapping(struct runtime_process *process, const struct mapping *mapping)
{
    bool is_dump = jit_is_dump(mapping->path);
    if (!is_dump && mapping->path)
        return;
    if (!process->state)
        process->state = g_new0(struct files, 1);
    struct files *files = process->state;
    struct jit_names **names = is_dump ? &files->dump : &files->map;
    const struct layout *layout = process->layout;
    if (!*names)
        *names = layout->pid ? jit_names_new(layout->pid)
                             : jit_names_recorded(layout->recorded.pid, layout->recorded.root);
    if (is_dump)
        jit_names_add_dump(*names, mapping->path);
}

static void detach(void *state)
{
    struct files *files = state;
    jit_names_free(files->dump);
    jit_names_free(files->map);
    g_free(files);
}

static const char *name_code(struct runtime_process *process, uint64_t address, uint64_t time_ns)
{
    const struct files *files = process->state;
    const char *name = files && files->dump ? jit_names_find(files->dump, address, time_ns) : NULL;
    return !name && files && files->map ? jit_names_find(files->map, address, time_ns) : name;
}

static bool find_cfi(struct runtime_process *process, uint64_t address, uint64_t time_ns,
                     struct cfi *cfi)
{
    const struct files *files = process->state;
    return files && files->dump && jit_names_find_cfi(files->dump, address, time_ns, cfi);
}

const struct runtime perf_map_runtime = {
    .name = "perf_map",
    .open_binary = open_binary,
    .attach = attach,
    .on_mapping = on_mapping,
    .detach = detach,
    .name_code = name_code,
    .find_cfi = find_cfi,
};
