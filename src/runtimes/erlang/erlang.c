/* Erlang's JIT. With +JPperf it keeps frame pointers, and names its code in a perf map. */
#include "runtimes/erlang/walk.h"
#include "runtimes/runtime.h"
#include "target/procfs.h"

static bool is_used_by(const struct elf *program)
{
    static const char export[] = "enif_make_atom_len";
    struct bytes names = usp_elf_symbols(program, SHT_DYNSYM).names;
    return program->machine == EM_X86_64 && names.data &&
           memmem(names.data, names.size, export, sizeof export);
}

static void *open_binary(struct binary *binary)
{
    return g_str_has_suffix(binary->path, "/beam.smp") && is_used_by(&binary->elf) ? g_malloc(1)
                                                                                   : NULL;
}

static void attach(struct runtime_process *process)
{
    process->walk_data = NULL;
    if (!process->module_count || !process->layout->pid)
        return;
    /* The launcher passes +JPperf on as -JPperf. */
    g_auto(GStrv) arguments = procfs_strings(process->layout->pid, "cmdline");
    bool has_frame_pointers = false;
    for (char **argument = arguments; *argument; argument++)
        if (g_str_equal(*argument, "-JPperf") && argument[1])
            has_frame_pointers = g_str_equal(argument[1], "true") || g_str_equal(argument[1], "fp");
    if (!has_frame_pointers) {
        process->problem = *arguments
                               ? "Erlang's stacks are cut short and have no names; for both, "
                                 "start it with ERL_FLAGS='+JPperf true'"
                               : NULL;
        return;
    }
    process->walk_data = process->state = g_realloc(process->state, sizeof(struct runtime_ranges));
    runtime_ranges_list(process->state, process);
}

static void on_mapping(struct runtime_process *process, const struct mapping *mapping)
{
    if (process->walk_data)
        runtime_ranges_add(process->state, process, mapping);
}

static enum step_result step(struct runtime_walker *walker, struct rule rule, struct frame *frame)
{
    return erlang_step(walker, rule, frame);
}

const struct runtime erlang_runtime = {
    .name = "erlang",
    .title = "Erlang",
    .open_binary = open_binary,
    .is_used_by = is_used_by,
    .attach = attach,
    .on_mapping = on_mapping,
    .walk_data_size = sizeof(struct runtime_ranges),
    .step = step,
};
