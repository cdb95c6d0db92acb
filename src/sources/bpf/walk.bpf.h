/* The walk in the kernel: packed rules only, with the same step as everywhere else.
 *
 * 1. It ends whole, or gives up, and then the sample goes raw. It never guesses.
 * 2. All state is in a map. The verifier knows nothing of a map's contents, so it checks one step.
 * 3. A function that is not static is verified once, on its own, which keeps the load short.
 */
#pragma once

#include "arch/x86_64/clone.h"
#include "rules/table.h"
#include "runtimes/go_step.h"
#include "sources/bpf/task.bpf.h"

/* One read of 2 KiB costs as much as three of a word. */
enum { WINDOW_SIZE = 2048, CACHED_RULES = 512 };

struct cached_rule {
    uint64_t pc, serial;
    struct rule rule;
};

/* One for each CPU. A sample can't interrupt another. */
struct scratch {
    struct bpf_sample sample;
    uint64_t kernel_frames[BPF_MAX_KERNEL_FRAMES];
    struct bpf_state state;
    int64_t credit_ns; /* for thinning */
    uint64_t next_wakeup_ns;
    struct frame frame;
    struct rule rule;
    uint64_t window_address;
    uint64_t window[WINDOW_SIZE / 8];
    uint64_t frames[BPF_MAX_FRAMES];
    uint64_t stack_pointers[BPF_MAX_STACK_POINTERS];
    struct cached_rule rules[CACHED_RULES];
};

/* The command sets the sizes that are missing here. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct scratch));
} scratches SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
} arena SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct bpf_process));
} processes SEC(".maps");

/* Makes the compiler keep a check that the verifier needs, on the very register that it checks. */
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

static __always_inline struct scratch *this_scratch(void)
{
    uint32_t cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&scratches, &cpu);
}

static __always_inline const uint32_t *arena_words(void)
{
    uint32_t first = 0;
    return bpf_map_lookup_elem(&arena, &first);
}

struct table_in_arena {
    const uint32_t *words;
    uint32_t start, mask;
};

static __always_inline uint32_t arena_word(const void *data, uint32_t index)
{
    const struct table_in_arena *table = data;
    return table->words[(table->start + index) & table->mask];
}

/* Leaves the rule in the scratch. Returns 0 if no table that we have covers the address. */
__noinline int look_up_rule(uint64_t pc)
{
    struct scratch *scratch = this_scratch();
    const uint32_t *words = arena_words();
    const struct bpf_process *process =
        scratch ? bpf_map_lookup_elem(&processes, &scratch->sample.pid) : NULL;
    if (!words || !process || process->serial != scratch->sample.serial)
        return 0;
    /* Unused entries start at the last address. The sign of the difference spares the verifier a
     * branch. */
    uint64_t index = 0;
    for (uint64_t half = BPF_MAX_MAPPINGS / 2; half; half /= 2) {
        uint64_t is_below = (pc - process->mappings[(index + half) % BPF_MAX_MAPPINGS].start) >> 63;
        OPAQUE(is_below);
        index += half & (is_below - 1);
        OPAQUE(index);
    }
    const struct bpf_mapping *mapping = &process->mappings[index % BPF_MAX_MAPPINGS];
    if (pc - mapping->start >= mapping->size)
        return 0;
    struct table_in_arena table = {words, mapping->table, settings.arena_mask};
    scratch->rule = table_lookup_with(arena_word, &table, pc - mapping->bias);
    return 1;
}

static __always_inline bool find_rule(struct scratch *scratch)
{
    uint64_t pc = frame_lookup_pc(&scratch->frame);
    struct cached_rule *cached = &scratch->rules[(pc ^ pc >> 9) % CACHED_RULES];
    if (cached->pc == pc && cached->serial == scratch->sample.serial) {
        scratch->rule = cached->rule;
        return true;
    }
    if (!look_up_rule(pc)) {
        scratch->sample.unknown_pc = pc;
        return false;
    }
    *cached = (struct cached_rule){pc, scratch->sample.serial, scratch->rule};
    return true;
}

static __always_inline bool read_anywhere(void *unused, uint64_t address, uint64_t *word)
{
    (void)unused;
    return bpf_probe_read_user(word, sizeof *word, (void *)address) == 0;
}

static __always_inline bool read_through_window(void *data, uint64_t address, uint64_t *word)
{
    struct scratch *scratch = data;
    /* A word that is not aligned gets an address that no window has. */
    uint64_t start = address & ~(uint64_t)(WINDOW_SIZE - sizeof *word);
    if (start != scratch->window_address) {
        if (start % sizeof *word ||
            bpf_probe_read_user(scratch->window, WINDOW_SIZE, (void *)start))
            return false;
        scratch->window_address = start;
    }
    *word = scratch->window[address % WINDOW_SIZE / sizeof *word];
    return true;
}

__noinline int step_in_go(void)
{
    struct scratch *scratch = this_scratch();
    if (!scratch)
        return STEP_NOT_PACKED;
    const uint64_t *saved = scratch->state.registers;
    struct go_registers registers = {saved[settings.pc], saved[settings.go_g],
                                     saved[settings.go_saved_sp]};
    return go_step(scratch->rule, &scratch->frame, &registers, settings.is_aarch64, read_anywhere,
                   NULL);
}

static __always_inline enum bpf_walk_end follow_frame_pointer(struct scratch *scratch)
{
    bool stepped = scratch->frame.fp >= scratch->frame.sp &&
                   step_packed(FRAME_POINTER_RULE, &scratch->frame, settings.pc_mask,
                               read_through_window, scratch) == STEP_DONE;
    return stepped ? BPF_GOING : BPF_CHAIN_ENDED;
}

/* All the time that it takes to start a thread is spent here. A copy would do for a C program, but
 * Go's callers are on another stack. */
static __always_inline void try_clone_rule(struct scratch *scratch)
{
    uint64_t code, wanted, wildcard = 0xffULL << 8 * X86_AFTER_CLONE_WILDCARD;
    __builtin_memcpy(&wanted, X86_AFTER_CLONE, X86_AFTER_CLONE_SIZE);
    if (settings.is_aarch64 || !read_anywhere(NULL, scratch->frame.pc, &code) ||
        (code ^ wanted) & ~wildcard)
        return;
    bool is_child = scratch->state.registers[settings.result] == 0;
    scratch->rule = (struct rule){is_child ? RULE_END : RULE_SP, 8, 8, 0};
}

static __always_inline enum bpf_walk_end follow_rule(struct scratch *scratch)
{
    if (!find_rule(scratch))
        return BPF_UNKNOWN_CODE;
    if (scratch->rule.kind == RULE_NONE && scratch->sample.depth == 1)
        try_clone_rule(scratch);
    if (scratch->rule.kind == RULE_RUNTIME)
        return step_in_go() == STEP_DONE ? BPF_GOING : BPF_GAVE_UP;
    uint64_t sp = scratch->frame.sp;
    enum step_result result =
        step_packed(scratch->rule, &scratch->frame, settings.pc_mask, read_through_window, scratch);
    if (result != STEP_DONE)
        return result == STEP_OUTERMOST ? BPF_WHOLE : BPF_GAVE_UP;
    /* Only a signal frame leads to another stack, and only a leaf has no frame. */
    return scratch->frame.interrupted || scratch->frame.sp >= sp + (scratch->rule.ra_offset ? 1 : 0)
               ? BPF_GOING
               : BPF_GAVE_UP;
}

/* Keeps the current frame, and moves to its caller. Returns 0 to go on. */
__noinline int take_step(void)
{
    struct scratch *scratch = this_scratch();
    if (!scratch)
        return 1;
    uint64_t depth = scratch->sample.depth;
    OPAQUE(depth);
    if (depth >= BPF_MAX_FRAMES)
        return 1;
    /* As frame_word(), without a branch for the verifier to follow. */
    uint64_t flags = scratch->frame.interrupted;
    scratch->frames[depth] = frame_word_pc(scratch->frame.pc) | flags << FRAME_FLAGS_SHIFT;
    scratch->stack_pointers[depth % BPF_MAX_STACK_POINTERS] = scratch->frame.sp;
    scratch->sample.depth = depth + 1;
    scratch->sample.end =
        settings.frame_pointers ? follow_frame_pointer(scratch) : follow_rule(scratch);
    return scratch->sample.end != BPF_GOING;
}

static long take_step_in_loop(uint32_t index, void *unused)
{
    (void)index, (void)unused;
    return take_step() != 0;
}

/* Returns 0 if the sample must go raw. */
__noinline int walk_stack(void)
{
    struct scratch *scratch = this_scratch();
    const uint32_t *words = arena_words();
    if (!scratch || !words)
        return 0;
    struct bpf_sample *sample = &scratch->sample;
    sample->end = BPF_UNKNOWN_CODE;
    if (!sample->serial && !settings.frame_pointers)
        return 0;

    const uint64_t *saved = scratch->state.registers;
    scratch->frame = (struct frame){saved[settings.pc], saved[settings.sp], saved[settings.fp],
                                    saved[settings.lr], true};
    scratch->window_address = UINT64_MAX - WINDOW_SIZE / 2;
    bpf_loop(BPF_MAX_FRAMES, take_step_in_loop, NULL, 0);
    /* The command may have reused the entry or the tables while we read them. */
    const struct bpf_process *process = bpf_map_lookup_elem(&processes, &sample->pid);
    if (!settings.frame_pointers && (!process || process->serial != sample->serial ||
                                     sample->serial < words[ARENA_OLDEST_SERIAL])) {
        sample->end = BPF_UNKNOWN_CODE;
        return 0;
    }
    return sample->end < BPF_UNKNOWN_CODE;
}
