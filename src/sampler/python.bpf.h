/* The CPython walk, for the eBPF program to include after libbpf's headers. */
#pragma once

#include "runtimes/python_walk.h"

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

/* The Python stack of the current thread, or NULL. */
static __always_inline const struct python_stack *
python_walk_current(const struct python_process *process, uint64_t thread_pointer)
{
    if (!process->interpreters)
        return NULL;
    uint32_t first = 0;
    struct python_walker walker = {.walk = bpf_map_lookup_elem(&python_walks, &first),
                                   .code = bpf_map_lookup_elem(&python_copies, &first)};
    if (!walker.walk || !walker.code)
        return NULL;
    walker.walk->process = *process;
    walker.walk->thread_pointer = thread_pointer;
    return python_walk(&walker) ? &walker.walk->stack : NULL;
}
