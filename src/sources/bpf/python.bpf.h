/* The CPython walk, as the eBPF program runs it. */
#pragma once

#include "runtimes/python_walk.h"
#include "sources/bpf/walk.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct python_walk);
} python_walks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct python_code);
} python_copies SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct python_hints));
} python_hints SEC(".maps");

/* The ids that have gone into the ring. Forgetting one only sends it again. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 8192);
    __type(key, uint64_t);
    __type(value, uint8_t);
} python_sent SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} python_ring SEC(".maps");

/* Programs that have CPython linked in, by python_program_key. Addresses count from the code.
 * Also processes that were running before we attached, by python_process_key. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, uint64_t);
    __type(value, struct python_process);
} python_programs SEC(".maps");

static __always_inline bool python_read(struct python_walker *walker, uint64_t address, void *out,
                                        uint32_t size)
{
    (void)walker;
    return bpf_probe_read_user(out, size, (const void *)address) == 0;
}

static __always_inline void python_loop(uint32_t count, python_loop_body *body,
                                        struct python_walker *walker)
{
    bpf_loop(count, body, walker, 0);
}

static __always_inline bool python_share_code(struct python_walker *walker)
{
    struct python_code *code = walker->code;
    if (bpf_map_lookup_elem(&python_sent, &code->id))
        return true;
    uint64_t size = offsetof(struct python_code, words) + 8 * python_word_index(code->word_count);
    if (bpf_ringbuf_output(&python_ring, code, size, BPF_RB_NO_WAKEUP) != 0)
        return false;
    const uint8_t present = 1;
    bpf_map_update_elem(&python_sent, &code->id, &present, BPF_ANY);
    return true;
}

/* A new process runs for a while before the command has described it. A wrong guess meanwhile does
 * no harm, since the walk checks each code object's type. */
static __always_inline const struct python_process *python_guess_process(struct task_struct *task,
                                                                         uint64_t *base)
{
    uint64_t start = task->mm->start_code, key = python_program_key(start, task->mm->end_code);
    const struct python_process *program = bpf_map_lookup_elem(&python_programs, &key);
    if (program) {
        *base = start;
        return program;
    }
    key = python_process_key(id_in_our_namespace(task->group_leader));
    program = bpf_map_lookup_elem(&python_programs, &key);
    if (program)
        return program;
    if (!(task->group_leader->flags & PF_FORKNOEXEC))
        return NULL;
    uint32_t pid = id_in_our_namespace(task->real_parent->group_leader);
    const struct bpf_process *parent = bpf_map_lookup_elem(&processes, &pid);
    return parent ? &parent->python : NULL;
}

/* The Python stack of the current task, or NULL. `known` is NULL if its process has no entry. */
static __always_inline const struct python_stack *
python_walk_current(const struct bpf_process *known, struct task_struct *task)
{
    uint64_t base = 0;
    const struct python_process *process =
        known ? &known->python : python_guess_process(task, &base);
    if (!process || !process->interpreters)
        return NULL;
    uint32_t first = 0;
    struct python_walker walker = {.walk = bpf_map_lookup_elem(&python_walks, &first),
                                   .code = bpf_map_lookup_elem(&python_copies, &first),
                                   .hints = bpf_map_lookup_elem(&python_hints, &first)};
    if (!walker.walk || !walker.code || !walker.hints)
        return NULL;
    walker.walk->process = *process;
    python_relocate(&walker.walk->process, base);
    walker.walk->thread_pointer = thread_pointer(task);
    walker.walk->identity = process_identity(task);
    return python_walk(&walker) ? &walker.walk->stack : NULL;
}
