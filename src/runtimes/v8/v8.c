/* V8: finds it in a process, and keeps the list of its code that the step needs. */
#include "runtimes/runtimes.h"
#include "runtimes/v8/names.h"

/* V8 maps pages of code one by one, inside a range that it has reserved. */
enum { WIDEST_GAP = 16 << 20 };

struct examined_binary {
    struct v8_build build;
    char problem[]; /* empty if it can be read */
};

struct state {
    struct v8_process process;
    uint64_t identity;
};

static void *open_binary(struct binary *binary)
{
    if (!v8_is_in(&binary->elf) || !binary_unwind_info(binary)->generated_size)
        return NULL;
    struct v8_build build;
    const char *cause = v8_read_build(&binary->elf, &build);
    g_autofree char *problem =
        cause ? g_strdup_printf(
                    "cannot read JavaScript frames in %s, since its V8 is %s; for their "
                    "names, start it with --perf-basic-prof --interpreted-frames-native-stack",
                    binary->path, cause)
              : g_strdup("");
    struct examined_binary *examined = g_malloc(sizeof *examined + strlen(problem) + 1);
    examined->build = build;
    memcpy(examined->problem, problem, strlen(problem) + 1);
    return examined;
}

/* V8 may map its built-ins again beside each thread's code, to reach them by short calls. */
static struct v8_range range_in(const struct mapping *mapping, struct binary *v8)
{
    uint64_t start = mapping->start, end = mapping->end;
    if (mapping->binary == v8) {
        const struct unwind_info *info = binary_unwind_info(v8);
        start = MAX(start, mapping->bias + info->generated_start);
        end = MIN(end, mapping->bias + info->generated_start + info->generated_size);
    } else if (mapping->path) {
        end = start;
    }
    return (struct v8_range){start, start < end ? MIN(end - start, UINT32_MAX) : 0,
                             mapping->binary ? V8_BUILT_IN : V8_COMPILED};
}

static void list_ranges(const struct runtime_process *process, struct v8_range *ranges)
{
    const GArray *mappings = process->layout->mappings;
    size_t count = 0;
    struct v8_range *open = NULL;
    for (size_t i = 0; i < mappings->len; i++) {
        struct v8_range next =
            range_in(&g_array_index(mappings, struct mapping, i), process->modules[0].binary);
        if (next.size && open && next.space == open->space &&
            next.start - open->start - open->size <= (next.space == V8_COMPILED ? WIDEST_GAP : 0) &&
            next.start + next.size - open->start <= UINT32_MAX) {
            open->size = next.start + next.size - open->start;
        } else if (next.size && count < V8_MAX_RANGES) {
            open = &ranges[count++];
            *open = next;
        } else {
            open = NULL;
        }
    }
    while (count < V8_MAX_RANGES)
        ranges[count++] = (struct v8_range){.start = INT64_MAX};
}

static void attach(struct runtime_process *process)
{
    const struct examined_binary *examined =
        process->module_count ? process->modules[0].data : NULL;
    process->walk_data = NULL;
    process->problem = examined && *examined->problem ? examined->problem : NULL;
    if (!examined || process->problem)
        return;
    struct state *state = process->state;
    if (!state) {
        process->state = state = g_new(struct state, 1);
        state->identity = runtime_mix(runtime_hash_seed(), process->layout->generation);
    }
    state->process.layout = examined->build.layout;
    list_ranges(process, state->process.ranges);
    process->walk_data = &state->process;
}

static void on_mapping(struct runtime_process *process, const struct mapping *mapping)
{
    struct v8_process *v8 = process->walk_data ? &((struct state *)process->state)->process : NULL;
    if (v8 && !mapping->path &&
        (v8_space_of(v8, mapping->start) != V8_COMPILED ||
         v8_space_of(v8, mapping->end - 1) != V8_COMPILED))
        list_ranges(process, v8->ranges);
}

static enum step_result step(struct runtime_walker *walker, struct rule rule, struct frame *frame)
{
    return v8_step(walker, rule, frame);
}

static size_t describe(struct runtime_process *process, const struct runtime_frame *frame,
                       struct runtime_call *calls)
{
    /* Only a perf map knows the names of WebAssembly functions. */
    if (!process->walk_data || ((frame->kind & V8_KIND_MASK) == V8_WASM &&
                                runtimes_name_code(process->layout, frame->detail, 0)))
        return 0;
    const struct examined_binary *examined = process->modules[0].data;
    struct v8_heap heap = {{.process = process->walk_data,
                            .identity = ((const struct state *)process->state)->identity,
                            .context = process->memory->context,
                            .read = process->memory->read},
                           &examined->build};
    return v8_describe(&heap, frame, calls);
}

const struct runtime v8_runtime = {
    .name = "v8",
    .title = "V8",
    .open_binary = open_binary,
    .is_used_by = v8_is_used_by,
    .mark_generated = v8_find_built_ins,
    .attach = attach,
    .on_mapping = on_mapping,
    .walk_data_size = sizeof(struct v8_process),
    .step = step,
    .describe = describe,
};
