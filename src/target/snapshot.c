/* Walks every thread of a frozen process or a core. */
#include "target/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "target/clock.h"
#include "target/procfs.h"
#include "target/tracee_call.h"
#include "target/tracee_freeze.h"

enum { USUAL_FRAMES = 1024 };

struct taking {
    struct snapshot *snapshot;
    snapshot_visit_fn *visit;
    void *context;
    GHashTable *sleepers; /* as for tracee_freeze() */
    struct page_cache pages;
};

static void free_thread(void *data)
{
    struct snapshot_thread *thread = data;
    g_free(thread->name);
    g_free(thread->stack.frames);
    g_free(thread->stack.stack_pointers);
    g_free(thread);
}

static struct snapshot *snapshot_new(pid_t pid, const char *name)
{
    struct snapshot *snapshot = g_new0(struct snapshot, 1);
    snapshot->pid = pid;
    snapshot->name = g_strdup(name);
    snapshot->threads = g_ptr_array_new_with_free_func(free_thread);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    g_free(snapshot->name);
    g_ptr_array_unref(snapshot->threads);
    g_ptr_array_unref(snapshot->problems);
    g_clear_pointer(&snapshot->layout, layout_unref);
    g_clear_pointer(&snapshot->binaries, binaries_free);
    core_free(snapshot->core);
    g_free(snapshot);
}

/* Returns NULL, or why the process can't be read. */
static const char *check_program(pid_t tid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", tid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return "it is a kernel thread, which has no user stack";
    if (fd < 0) {
        g_autofree char *maps = procfs_read(tid, "maps");
        return maps ? NULL : TRACEE_NOT_OURS;
    }
    uint8_t header[sizeof(Elf64_Ehdr)];
    ssize_t size = read(fd, header, sizeof header);
    close(fd);
    struct elf elf;
    return usp_elf_open(&elf, (struct bytes){header, MAX(size, 0)});
}

struct snapshot *snapshot_open_process(pid_t pid, GError **error)
{
    struct thread_status status;
    pid_t tid = 0;
    const char *fault = "there is no such process";
    if (tracee_status(pid, &status)) {
        tid = procfs_live_thread(status.pid);
        fault = tracee_status(tid, &status) && !strchr("ZX", status.state)
                    ? check_program(tid)
                    : "it has exited, or is in an exec";
    }
    if (fault) {
        g_set_error(error, TARGET_ERROR, 0, "cannot read pid %d: %s", pid, fault);
        return NULL;
    }
    g_autofree char *name = procfs_line(status.pid, "comm");
    g_autoptr(Snapshot) snapshot = snapshot_new(status.pid, name ? name : status.name);
    snapshot->problems = g_ptr_array_new_with_free_func(g_free);
    snapshot->binaries = binaries_new();
    snapshot->layout = layout_new(status.pid, 0);
    if (!layout_load(snapshot->layout, snapshot->binaries, tid, error))
        return NULL;
    return g_steal_pointer(&snapshot);
}

struct snapshot *snapshot_open_core(const char *path, const char *sysroot, GError **error)
{
    struct core *core = core_open(path, error);
    if (!core)
        return NULL;
    struct snapshot *snapshot = snapshot_new(core->pid, core->name);
    snapshot->core = core;
    snapshot->problems = g_ptr_array_ref(core->problems);
    snapshot->layout = core_layout(core, sysroot);
    return snapshot;
}

static void resize(struct walked_stack *stack, size_t count)
{
    stack->frames = g_renew(uint64_t, stack->frames, count);
    stack->stack_pointers = g_renew(uint64_t, stack->stack_pointers, count);
}

static const struct snapshot_thread *
add_thread(struct taking *taking, struct snapshot_thread thread, const struct thread_state *state)
{
    struct memory memory = {.read = page_cache_read,
                            .context = &taking->pages,
                            .signature_mask = state->signature_mask};
    for (size_t room = USUAL_FRAMES;; room = SNAPSHOT_MAX_FRAMES) {
        resize(&thread.stack, room);
        layout_walk(taking->snapshot->layout, &state->registers, &memory, WALK_FAST, &thread.stack,
                    room);
        if (thread.stack.end != UNSPOOL_END_FULL || room == SNAPSHOT_MAX_FRAMES)
            break;
    }
    resize(&thread.stack, thread.stack.depth);
    thread.thread_pointer = state->thread_pointer;
    struct snapshot_thread *added = g_memdup2(&thread, sizeof thread);
    g_ptr_array_add(taking->snapshot->threads, added);
    if (taking->visit)
        taking->visit(taking->context, added, &memory);
    return added;
}

static const struct snapshot_thread *add_live_thread(struct taking *taking, pid_t tid,
                                                     const struct thread_status *status,
                                                     const struct thread_state *state)
{
    struct snapshot_thread thread = {
        .tid = tid, .name = g_strdup(status->name), .state = status->state};
    tracee_open_memory(tid, &taking->pages);
    return add_thread(taking, thread, state);
}

static void walk_sleepers(struct taking *taking)
{
    GPtrArray *threads = taking->snapshot->threads;
    g_autoptr(GArray) tids = procfs_tasks(taking->snapshot->pid);
    for (size_t i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        uint64_t turns = tracee_turns(tid);
        struct thread_status status;
        struct thread_state state;
        if (!turns || !tracee_status(tid, &status) || status.state != 'S' ||
            tracee_sleeping_state(tid, &state) != STATE_READ)
            continue;
        if (add_live_thread(taking, tid, &status, &state)->stack.end == UNSPOOL_END_WHOLE ||
            tracee_call_is_fragile(tid))
            g_hash_table_insert(taking->sleepers, GINT_TO_POINTER(tid), GSIZE_TO_POINTER(turns));
        else
            g_ptr_array_remove_index(threads, threads->len - 1);
    }
}

static void skip_thread(struct snapshot *snapshot, pid_t tid, const char *why)
{
    g_ptr_array_add(snapshot->problems, g_strdup_printf("thread %d is left out: %s", tid, why));
}

static void walk_frozen(void *context, const struct frozen_thread *threads, size_t count)
{
    struct taking *taking = context;
    struct snapshot *snapshot = taking->snapshot;
    snapshot->time_ns = monotonic_ns();
    layout_load(snapshot->layout, snapshot->binaries, procfs_live_thread(snapshot->pid), NULL);
    for (size_t i = snapshot->threads->len; i-- > 0;) {
        const struct snapshot_thread *thread = snapshot->threads->pdata[i];
        if (!g_hash_table_contains(taking->sleepers, GINT_TO_POINTER(thread->tid)))
            g_ptr_array_remove_index_fast(snapshot->threads, i);
    }
    for (const struct frozen_thread *frozen = threads; frozen < threads + count; frozen++) {
        struct thread_state state;
        struct thread_status status;
        enum state_result result = frozen->is_stopped ? tracee_stopped_state(frozen->tid, &state)
                                                      : tracee_sleeping_state(frozen->tid, &state);
        if (result == STATE_READ) {
            add_live_thread(taking, frozen->tid, &frozen->status, &state);
        } else if (result == STATE_32_BIT) {
            skip_thread(snapshot, frozen->tid, "32-bit code is not supported");
        } else if (tracee_status(frozen->tid, &status) && !strchr("ZX", status.state)) {
            skip_thread(snapshot, frozen->tid, "it is busy in the kernel, and would not stop");
        }
    }
}

/* Ids are given out in rising order, and wrap around. */
static int by_age(const void *a, const void *b, void *pid)
{
    unsigned left = (*(struct snapshot_thread *const *)a)->tid - GPOINTER_TO_INT(pid);
    unsigned right = (*(struct snapshot_thread *const *)b)->tid - GPOINTER_TO_INT(pid);
    return (left > right) - (left < right);
}

static bool take_process(struct taking *taking, GError **error)
{
    struct snapshot *snapshot = taking->snapshot;
    struct layout *layout = snapshot->layout;
    for (size_t i = 0; i < layout->mappings->len; i++) {
        struct binary *binary = g_array_index(layout->mappings, struct mapping, i).binary;
        if (binary)
            binary_unwind_info(binary);
    }
    g_autoptr(GHashTable) sleepers = g_hash_table_new(NULL, NULL);
    taking->sleepers = sleepers;
    if (!taking->visit)
        walk_sleepers(taking);
    for (uint64_t generation = layout->generation;; g_hash_table_remove_all(sleepers)) {
        if (!tracee_freeze(snapshot->pid, sleepers, walk_frozen, taking, &snapshot->stopped_ns,
                           error)) {
            g_prefix_error(error, "cannot attach to pid %d: ", snapshot->pid);
            return false;
        }
        /* Otherwise the sleepers may have been walked by the rules of code that had gone. */
        if (layout->generation == generation || g_hash_table_size(sleepers) == 0)
            break;
    }
    g_ptr_array_sort_with_data(snapshot->threads, by_age, GINT_TO_POINTER(snapshot->pid));
    return true;
}

static bool fetch_from_core(void *core, uint64_t address, void *out, size_t size)
{
    return core_read(core, address, out, size);
}

static void take_core(struct taking *taking)
{
    struct core *core = taking->snapshot->core;
    page_cache_reset(&taking->pages, fetch_from_core, core);
    for (size_t i = 0; i < core->threads->len; i++) {
        const struct core_thread *dumped = &g_array_index(core->threads, struct core_thread, i);
        struct thread_state state = {.thread_pointer = dumped->tls,
                                     .signature_mask = core->signature_mask};
        struct bytes registers;
        registers.data = g_bytes_get_data(dumped->registers, &registers.size);
        /* The kernel gives every thread the signal that the first one took. */
        struct snapshot_thread thread = {.tid = dumped->tid, .signal = i ? 0 : dumped->signal};
        if (thread_state_decode(usp_arch_for(core->machine), registers, &state))
            add_thread(taking, thread, &state);
        else
            skip_thread(taking->snapshot, dumped->tid, "its registers are damaged");
    }
}

bool snapshot_take(struct snapshot *snapshot, snapshot_visit_fn *visit, void *context,
                   GError **error)
{
    struct taking taking = {.snapshot = snapshot, .visit = visit, .context = context};
    if (snapshot->core)
        take_core(&taking);
    else if (!take_process(&taking, error))
        return false;
    if (snapshot->threads->len == 0)
        g_set_error(error, TARGET_ERROR, 0, "cannot read pid %d: %s", snapshot->pid,
                    snapshot->problems->len ? (char *)snapshot->problems->pdata[0]
                                            : "it has exited");
    return snapshot->threads->len > 0;
}
