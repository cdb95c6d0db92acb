/* Groups the tasks that runtimes have parked, by their state, their stack and their creator. */
#include "dump/dump.h"

#include "runtimes/runtimes.h"

struct listing {
    struct stack_dump *dump;
    GHashTable *seen; /* struct task_group */
};

static void free_group(void *data)
{
    struct task_group *group = data;
    for (size_t i = 0; i < group->tasks->len; i++)
        g_free(g_array_index(group->tasks, struct dump_task, i).name);
    g_array_unref(group->tasks);
    g_ptr_array_unref(group->frames);
    g_free(group);
}

static guint hash_group(const void *key)
{
    return dump_frames_hash(((const struct task_group *)key)->frames);
}

static gboolean is_same_group(const void *a, const void *b)
{
    const struct task_group *left = a, *right = b;
    return left->kind == right->kind && left->state == right->state &&
           left->creator == right->creator && left->cut_reason == right->cut_reason &&
           dump_frames_equal(left->frames, right->frames);
}

static const struct dump_frame *name_creator(struct stack_dump *dump, uint64_t address)
{
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    uint64_t word = frame_word_pc(address);
    if (word)
        dump_append_frames(dump, frames, &(struct walked_stack){.frames = &word, .depth = 1});
    return frames->len ? frames->pdata[0] : NULL;
}

static void add_task(void *context, const struct runtime_task *task)
{
    struct listing *listing = context;
    struct task_group *group = g_new(struct task_group, 1);
    *group = (struct task_group){
        .kind = g_intern_string(task->kind),
        .state = g_intern_string(task->state),
        .tasks = g_array_new(false, false, sizeof(struct dump_task)),
        .frames = g_ptr_array_new(),
        .creator = name_creator(listing->dump, task->creator),
        .cut_reason =
            task->stack.end == UNSPOOL_END_WHOLE ? NULL : unspool_end_name(task->stack.end),
    };
    dump_append_frames(listing->dump, group->frames, &task->stack);
    struct task_group *equal = g_hash_table_lookup(listing->seen, group);
    if (equal) {
        free_group(group);
        group = equal;
    } else {
        g_hash_table_add(listing->seen, group);
        g_ptr_array_add(listing->dump->task_groups, group);
    }
    g_array_append_val(group->tasks, ((struct dump_task){task->id, g_strdup(task->name)}));
}

static int compare_sizes(const void *a, const void *b)
{
    const struct task_group *left = *(void *const *)a, *right = *(void *const *)b;
    return (left->tasks->len < right->tasks->len) - (left->tasks->len > right->tasks->len);
}

void dump_list_tasks(struct stack_dump *dump)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(hash_group, is_same_group);
    g_ptr_array_set_free_func(dump->task_groups, free_group);
    runtimes_list_tasks(dump->snapshot->layout, add_task, &(struct listing){dump, seen});
    g_ptr_array_sort(dump->task_groups, compare_sizes);
}
