/* Prints a dump as JSON, in the format that docs/dumps.md describes. */
#include "dump/json.h"

#include <inttypes.h>

#include "dump/dump.h"
#include "image/build_id.h"
#include "image/identity.h"
#include "target/syscalls/syscalls.h"

enum { FORMAT_VERSION = 1 };

/* As text, since many readers of JSON keep only 53 bits of a number. */
static json_t *address_json(uint64_t address)
{
    return json_sprintf("0x%" PRIx64, address);
}

json_t *call_json(const struct unspool_location *call, bool inlined)
{
    return json_pack("{s:o, s:o, s:I, s:I, s:b}", "function", plain_json(call->function), "file",
                     plain_json(call->file), "line", (json_int_t)call->line, "column",
                     (json_int_t)call->column, "inlined", inlined);
}

void stack_json_set_call(json_t *frame, const struct unspool_location *call, bool inlined)
{
    json_object_update_new(frame, call_json(call, inlined));
    if (!call->line)
        json_object_set_new(frame, "line", json_null());
    if (!call->column)
        json_object_set_new(frame, "column", json_null());
}

static json_t *frame_json(const struct dump_frame *frame)
{
    char id[BUILD_ID_TEXT_SIZE] = "";
    if (frame->binary)
        usp_build_id_format(frame->binary->build_id, id);
    json_t *object = json_pack("{so? so ss? so? sb sb}", "pc",
                               frame->interpreted ? NULL : address_json(frame->pc), "module",
                               plain_json(frame->module), "build_id", *id ? id : NULL, "address",
                               frame->binary ? address_json(frame->address) : NULL, "interrupted",
                               frame->interrupted, "inferred", frame->inferred);
    if (frame->binary && !*id)
        json_object_set_new(object, "layout",
                            json_sprintf("%" PRIx32, usp_elf_layout_sum(&frame->binary->elf)));
    if (frame->runtime)
        json_object_set_new(object, "tier",
                            json_string(frame->tier == TIER_COMPILED ? "compiled" : "interpreted"));
    if (frame->approximate)
        json_object_set_new(object, "approximate", json_true());
    stack_json_set_call(object, &frame->call, frame->inlined);
    return object;
}

static json_t *wait_json(const struct lock_wait *wait)
{
    if (!wait)
        return NULL;
    return json_pack("{ss so so so? so?}", "kind", lock_kind_name(wait->kind), "address",
                     address_json(wait->address), "name", plain_json(wait->name), "owner",
                     wait->owner ? json_integer(wait->owner->tid) : NULL, "absent_owner",
                     !wait->owner && wait->owner_id ? json_integer(wait->owner_id) : NULL);
}

static json_t *syscall_json(uint16_t machine, int64_t number)
{
    return number < 0 ? NULL
                      : json_pack("{sI ss?}", "number", (json_int_t)number, "name",
                                  syscall_name(machine, number));
}

static json_t *thread_json(const struct stack_dump *dump, const struct snapshot_thread *thread)
{
    char state[] = {thread->state, '\0'};
    return json_pack("{si so ss? so? so? so?}", "tid", thread->tid, "name",
                     plain_json(thread->name), "state", *state ? state : NULL, "signal",
                     thread->signal ? json_integer(thread->signal) : NULL, "syscall",
                     syscall_json(dump->snapshot->layout->machine, thread->call.number),
                     "waits_for", wait_json(g_hash_table_lookup(dump->locks->waits, thread)));
}

static json_t *kernel_json(const struct snapshot_thread *thread)
{
    json_t *names = json_array();
    for (char **name = thread->kernel_stack; name && *name; name++)
        json_array_append_new(names, plain_json(*name));
    return names;
}

static json_t *deadlocks_json(const GPtrArray *deadlocks)
{
    json_t *cycles = json_array();
    for (size_t i = 0; i < deadlocks->len; i++) {
        const GPtrArray *cycle = deadlocks->pdata[i];
        json_t *tids = json_array();
        for (size_t j = 0; j < cycle->len; j++) {
            const struct lock_wait *wait = cycle->pdata[j];
            json_array_append_new(tids, json_integer(wait->waiter->tid));
        }
        json_array_append_new(cycles, tids);
    }
    return cycles;
}

/* `objects` holds each distinct frame's object, so that a deep recursion costs
 * a pointer a frame. */
static json_t *frames_json(const GPtrArray *frames, GHashTable *objects)
{
    json_t *array = json_array();
    for (size_t i = 0; i < frames->len; i++) {
        void *frame = frames->pdata[i];
        if (!g_hash_table_contains(objects, frame))
            g_hash_table_insert(objects, frame, frame_json(frame));
        json_array_append(array, g_hash_table_lookup(objects, frame));
    }
    return array;
}

static json_t *group_json(const struct stack_dump *dump, const struct stack_group *group,
                          GHashTable *objects)
{
    json_t *threads = json_array();
    for (size_t i = 0; i < group->threads->len; i++)
        json_array_append_new(threads, thread_json(dump, group->threads->pdata[i]));
    return json_pack("{so ss? so so}", "threads", threads, "truncated", group->cut_reason,
                     "kernel_frames", kernel_json(group->threads->pdata[0]), "frames",
                     frames_json(group->frames, objects));
}

static json_t *task_group_json(const struct task_group *group, GHashTable *objects)
{
    json_t *tasks = json_array();
    for (size_t i = 0; i < group->tasks->len; i++) {
        const struct dump_task *task = &g_array_index(group->tasks, struct dump_task, i);
        json_array_append_new(tasks, json_pack("{so? so}", "id",
                                               task->id ? json_integer((json_int_t)task->id) : NULL,
                                               "name", plain_json(task->name)));
    }
    return json_pack("{ss so so so? ss? so}", "kind", group->kind, "tasks", tasks, "state",
                     plain_json(group->state), "created_by",
                     group->creator ? frame_json(group->creator) : NULL, "truncated",
                     group->cut_reason, "frames", frames_json(group->frames, objects));
}

static void release_json(void *value)
{
    json_decref(value);
}

void stack_print_json(const struct stack_dump *dump, FILE *out)
{
    const struct snapshot *snapshot = dump->snapshot;
    g_autoptr(GHashTable) objects = g_hash_table_new_full(NULL, NULL, NULL, release_json);
    json_t *stacks = json_array(), *parked = json_array(), *problems = json_array();
    for (size_t i = 0; i < dump->task_groups->len; i++)
        json_array_append_new(parked, task_group_json(dump->task_groups->pdata[i], objects));
    for (size_t i = 0; i < dump->groups->len; i++)
        json_array_append_new(stacks, group_json(dump, dump->groups->pdata[i], objects));
    for (size_t i = 0; i < snapshot->problems->len; i++)
        json_array_append_new(problems, plain_json(snapshot->problems->pdata[i]));
    json_auto_t *root = json_pack(
        "{si si so ss so? so so so so}", "version", FORMAT_VERSION, "pid", snapshot->pid, "name",
        plain_json(snapshot->name), "cpu", usp_arch_for(snapshot->layout->machine)->name,
        "stopped_ns", snapshot->core ? NULL : json_integer((json_int_t)snapshot->stopped_ns),
        "problems", problems, "deadlocks", deadlocks_json(dump->locks->deadlocks), "stacks", stacks,
        "parked", parked);
    json_dumpf(root, out, JSON_COMPACT);
    fputc('\n', out);
}
