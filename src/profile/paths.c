/* Sums a profile's samples by path. */
#include "profile/paths.h"

#include <string.h>

struct builder {
    struct paths *paths;
    struct interner *step_keys;
    uint32_t truncated_step;
    GArray *scratch;
};

const char *step_suffix(const struct step *step)
{
    return step->frame.kind == FRAME_KERNEL ? KERNEL_SUFFIX : "";
}

void tally_add(struct tally *sum, const struct tally *tally)
{
    for (int side = SIDE_AFTER; side <= SIDE_BEFORE; side++) {
        sum->count[side] += tally->count[side];
        sum->weight[side] += tally->weight[side];
        sum->variance[side] += tally->variance[side];
    }
}

static uint32_t add_step(struct builder *builder, struct step step, uint32_t name, uint32_t file)
{
    uint32_t key[] = {step.role, name, file, step.frame.kind == FRAME_KERNEL};
    uint32_t id = interner_add(builder->step_keys, key, sizeof key);
    if (id == builder->paths->steps->len)
        g_array_append_val(builder->paths->steps, step);
    return id;
}

static const char *name_or_unknown(const struct profile *profile, uint32_t name)
{
    return name ? profile_string(profile, name) : "[unknown]";
}

static void add_function_steps(struct builder *builder, enum paths_identity identity)
{
    const struct profile *profile = builder->paths->profile;
    for (uint32_t id = 0; id < interner_count(profile->frames); id++) {
        const struct profile_frame *frame = profile_frame(profile, id);
        struct step step = {name_or_unknown(profile, frame->function), STEP_FUNCTION, *frame};
        bool by_file = identity == PATHS_BY_FUNCTION && frame->kind == FRAME_INTERPRETED;
        builder->paths->step_of_frame[id] =
            add_step(builder, step, frame->function, by_file ? frame->file : 0);
    }
}

static uint32_t add_path(struct builder *builder, uint32_t stack_id, uint32_t process, bool is_cut)
{
    struct paths *paths = builder->paths;
    struct profile_stack stack = profile_stack(paths->profile, stack_id);
    g_array_set_size(builder->scratch, stack.depth + 2);
    uint32_t *steps = &g_array_index(builder->scratch, uint32_t, 0), length = 0;
    for (size_t i = 0; i < stack.depth; i++)
        steps[length++] = paths->step_of_frame[stack.frames[i]];
    if (is_cut)
        steps[length++] = builder->truncated_step;
    struct step first = {.name = name_or_unknown(paths->profile, process), .role = STEP_PROCESS};
    steps[length++] = add_step(builder, first, process, 0);

    uint32_t id = stack_set_add(&paths->storage, steps, length);
    if (id == paths->list->len) {
        struct path path = {.steps = stack_set_get(&paths->storage, id), .stack = stack_id};
        g_array_append_val(paths->list, path);
    }
    return id;
}

static void add_samples(struct builder *builder)
{
    struct paths *paths = builder->paths;
    const struct profile *profile = paths->profile;
    /* Caches each stack's path, which depends also on the process and on truncation. */
    g_autofree struct last_path {
        uint32_t process, path;
        bool is_known, is_cut;
        uint64_t weight;
    } *last_paths = g_new0(struct last_path, stack_set_count(&profile->stacks));

    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        if (!sample->count && !sample->weight)
            continue;
        uint32_t process = profile_origin(profile, sample->origin)->process;
        bool is_cut = sample->cut_reason;
        struct last_path *last = &last_paths[sample->stack];
        if (!last->is_known || last->process != process || last->is_cut != is_cut)
            *last = (struct last_path){process, add_path(builder, sample->stack, process, is_cut),
                                       true, is_cut, 0};

        struct path *path = &g_array_index(paths->list, struct path, last->path);
        last->weight += sample->weight;
        if (last->weight > path->stack_weight) {
            path->stack = sample->stack;
            path->stack_weight = last->weight;
        }
        struct tally *tally = &path->tally;
        tally->count[sample->baseline] += sample->count;
        tally->weight[sample->baseline] += sample->weight;
        tally->variance[sample->baseline] +=
            (double)sample->weight * sample->weight / MAX(sample->count, 1);
    }
}

struct paths *paths_new(const struct profile *profile, enum paths_identity identity)
{
    struct paths *paths = g_new0(struct paths, 1);
    paths->profile = profile;
    paths->steps = g_array_new(false, false, sizeof(struct step));
    paths->list = g_array_new(false, false, sizeof(struct path));
    paths->storage = stack_set_new();

    g_autoptr(Interner) step_keys = interner_new();
    paths->step_of_frame = g_new(uint32_t, interner_count(profile->frames));
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint32_t));
    struct builder builder = {paths, step_keys, 0, scratch};
    builder.truncated_step =
        add_step(&builder, (struct step){.name = TRUNCATED_NAME, .role = STEP_TRUNCATED}, 0, 0);
    add_function_steps(&builder, identity);
    add_samples(&builder);
    for (guint i = 0; i < paths->list->len; i++)
        tally_add(&paths->total, &paths_at(paths, i)->tally);
    return paths;
}

void paths_free(struct paths *paths)
{
    g_array_unref(paths->steps);
    g_array_unref(paths->list);
    g_free(paths->step_of_frame);
    stack_set_clear(&paths->storage);
    g_free(paths);
}

static int compare_paths(const void *left, const void *right, void *paths)
{
    struct shared_stack a = ((const struct path *)left)->steps;
    struct shared_stack b = ((const struct path *)right)->steps;
    size_t level = stack_fork_level(a, b, 0);
    if (level == MIN(a.depth, b.depth))
        return (a.depth > b.depth) - (a.depth < b.depth);
    uint32_t in_a = stack_at_level(a, level), in_b = stack_at_level(b, level);
    int order = strcmp(paths_step(paths, in_a)->name, paths_step(paths, in_b)->name);
    return order ? order : in_a < in_b ? -1 : 1;
}

void paths_sort(struct paths *paths)
{
    g_array_sort_with_data(paths->list, compare_paths, paths);
}
