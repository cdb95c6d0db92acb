/* The eBPF programs: one runs for each perf sample, one lists the threads that are asleep, and one
 * names a kernel address.
 *
 * Every sample reaches the ring, walked or raw, or is counted as lost.
 */
#include "sources/bpf/python.bpf.h"
#include "sources/bpf/walk.bpf.h"
#include "sources/perf/thinning.h"

/* The kernel only lends its stack and memory readers to programs with a GPL-compatible licence. */
char program_licence[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} samples SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint64_t);
} losses SEC(".maps");

/* struct bpf_perf_event_data, whose registers depend on the CPU. */
struct bpf_perf_event_data {
    uint64_t sample_period;
} __attribute__((preserve_access_index));

enum { RED_ZONE = 128 };

enum { WAKEUP_EVERY_NS = 50 * 1000 * 1000, WAKEUP_BURST_NS = 8 * WAKEUP_EVERY_NS };

/* The main thread's stack ends where its arguments start, and any other's at its TLS. When that is
 * far from sp, there is mostly one huge frame in between, or sp is on a signal stack or a fiber's.
 */
static __always_inline void choose_stack_copy(struct task_struct *task, struct bpf_sample *sample,
                                              uint64_t sp)
{
    const uint64_t page_mask = BPF_COPY_PAGE - 1;
    uint64_t start = (sp - RED_ZONE) & ~page_mask, tls = thread_pointer(task);
    /* After a fork, the main thread may be on another's stack. */
    bool is_main = task->pid == task->tgid && tls - start >= BPF_MAX_COPY;
    uint64_t end = ((is_main ? task->mm->start_stack : tls) | page_mask) + 1;
    sample->stack_address = start;
    bool is_first = sample->end == BPF_UNKNOWN_CODE &&
                    bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) < settings.ring_size / 2;
    if (end - start - 1 < (is_first ? BPF_MAX_FIRST_COPY : BPF_MAX_COPY)) {
        sample->stack_size = end - start;
    } else {
        sample->stack_size = 2 * BPF_PART_COPY;
        sample->outer_address = end - BPF_PART_COPY;
    }
}

/* The next page need not be mapped. */
static __always_inline void copy_code(struct bpf_state *state)
{
    uint64_t pc = state->registers[settings.pc], size = BPF_COPY_PAGE - pc % BPF_COPY_PAGE;
    OPAQUE(size);
    if (bpf_probe_read_user(state->code, sizeof state->code, (void *)pc) == 0)
        state->code_size = sizeof state->code;
    else if (size < sizeof state->code && bpf_probe_read_user(state->code, size, (void *)pc) == 0)
        state->code_size = size;
    else
        state->code_size = 0;
}

static __always_inline void put(struct bpf_dynptr *record, uint32_t *offset, const void *data,
                                uint64_t size, uint64_t most)
{
    OPAQUE(size);
    if (size <= most)
        bpf_dynptr_write(record, *offset, (void *)data, size, 0);
    *offset += size;
}

/* Goes on past a page that can't be read. A large buffer that was never touched is such a page,
 * and the frames beyond it are good. */
static __always_inline void put_stack(struct bpf_dynptr *record, uint32_t offset,
                                      struct scratch *scratch)
{
    const struct bpf_sample *sample = &scratch->sample;
    for (uint32_t done = 0; done < BPF_MAX_FIRST_COPY && done < sample->stack_size;
         done += BPF_COPY_PAGE) {
        void *page = bpf_dynptr_data(record, offset + done, BPF_COPY_PAGE);
        if (!page)
            break;
        uint64_t address = sample->stack_address + done;
        if (done >= BPF_PART_COPY && sample->outer_address)
            address = sample->outer_address + done - BPF_PART_COPY;
        scratch->state.unread[done / BPF_COPY_PAGE] =
            bpf_probe_read_user(page, BPF_COPY_PAGE, (void *)address);
    }
}

static __always_inline void count_loss(void)
{
    uint32_t first = 0;
    uint64_t *count = bpf_map_lookup_elem(&losses, &first);
    if (count)
        __sync_fetch_and_add(count, 1);
}

/* A wake-up costs more than a sample, so the command mostly comes by its own clock. It is woken if
 * the ring is filling, and now and then if it may have a table to send. */
static __always_inline bool is_urgent(struct scratch *scratch)
{
    uint64_t now = scratch->sample.time_ns;
    if (scratch->sample.end != BPF_UNKNOWN_CODE || now + WAKEUP_BURST_NS < scratch->next_wakeup_ns)
        return bpf_ringbuf_query(&samples, BPF_RB_AVAIL_DATA) > settings.ring_size / 4;
    scratch->next_wakeup_ns =
        (scratch->next_wakeup_ns > now ? scratch->next_wakeup_ns : now) + WAKEUP_EVERY_NS;
    return true;
}

static __always_inline void send(struct scratch *scratch, const struct python_stack *python)
{
    const struct bpf_sample *sample = &scratch->sample;
    uint32_t head = sizeof *sample + sample->kernel_depth * sizeof(uint64_t);
    uint32_t frames = sample->depth * sizeof(uint64_t), stack_pointers = python ? frames : 0;
    uint32_t state = sample->stack_size ? sizeof scratch->state : 0;
    uint32_t size =
        head + frames + stack_pointers + state + sample->interpreter_size + sample->stack_size;
    struct bpf_dynptr record;
    if (bpf_ringbuf_reserve_dynptr(&samples, size, 0, &record) != 0) {
        bpf_ringbuf_discard_dynptr(&record, 0);
        count_loss();
        return;
    }
    uint32_t offset = 0;
    put(&record, &offset, scratch, head, offsetof(struct scratch, state));
    put(&record, &offset, scratch->frames, frames, sizeof scratch->frames);
    if (python) {
        put(&record, &offset, scratch->stack_pointers, stack_pointers,
            sizeof scratch->stack_pointers);
        put(&record, &offset, python, sample->interpreter_size, sizeof *python);
    }
    if (state) {
        put_stack(&record, size - sample->stack_size, scratch);
        put(&record, &offset, &scratch->state, sizeof scratch->state, sizeof scratch->state);
    }
    uint32_t cost_ns = bpf_ktime_get_ns() - sample->time_ns;
    bpf_dynptr_write(&record, offsetof(struct bpf_sample, cost_ns), &cost_ns, sizeof cost_ns, 0);
    bpf_ringbuf_submit_dynptr(&record, is_urgent(scratch) ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct scratch *scratch = this_scratch();
    if (!scratch || !task->pid)
        return 0;
    uint64_t period = context->sample_period;
    bool off_cpu = period <= 1; /* every switch is sampled */
    if (!off_cpu && period < settings.period_ns &&
        !thinning_keeps(&scratch->credit_ns, period, settings.period_ns, bpf_get_prandom_u32()))
        return 0;
    struct bpf_sample *sample = &scratch->sample;
    *sample = (struct bpf_sample){
        .time_ns = bpf_ktime_get_ns(),
        .identity = process_identity(task),
        .pid = id_in_our_namespace(task->group_leader),
        .tid = id_in_our_namespace(task),
        .off_cpu = off_cpu,
    };
    long size = bpf_get_stack(context, scratch->kernel_frames, sizeof scratch->kernel_frames, 0);
    sample->kernel_depth = size > 0 ? (uint64_t)size / sizeof(uint64_t) : 0;
    sample->kind = read_user_registers(task, scratch->state.registers);

    const struct python_stack *python = NULL;
    const struct bpf_process *process = bpf_map_lookup_elem(&processes, &sample->pid);
    if (sample->kind == BPF_RAW && process && process->identity == sample->identity) {
        sample->serial = process->serial;
        sample->generation = process->generation;
    }
    if (sample->kind == BPF_RAW)
        python = python_walk_current(sample->serial ? process : NULL, task);
    if (python)
        sample->interpreter_size = python_stack_size(python);
    if (sample->kind == BPF_RAW && walk_stack() &&
        !(python && sample->depth > BPF_MAX_STACK_POINTERS)) {
        sample->kind = BPF_WALKED;
    } else if (sample->kind == BPF_RAW) {
        sample->depth = 0;
        choose_stack_copy(task, sample, scratch->state.registers[settings.sp]);
        copy_code(&scratch->state);
    }
    send(scratch, python);
    return 0;
}

struct bpf_iter_meta {
    struct seq_file *seq;
} __attribute__((preserve_access_index));

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
} __attribute__((preserve_access_index));

/* Only the command runs the iterator, so one is enough. */
static struct bpf_sleeper sleeper;

SEC("iter/task")
int list_sleepers(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || !task->__state || (settings.cgroup && !is_in_target_cgroup(task)))
        return 0;
    sleeper.pid = id_in_our_namespace(task->group_leader);
    if (settings.pid && sleeper.pid != settings.pid)
        return 0;
    sleeper.tid = id_in_our_namespace(task);
    sleeper.switches = task->nvcsw + task->nivcsw;
    sleeper.thread_pointer = thread_pointer(task);
    sleeper.kind = read_user_registers(task, sleeper.registers);
    long size = bpf_get_task_stack(task, sleeper.kernel_frames, sizeof sleeper.kernel_frames, 0);
    sleeper.kernel_depth = size > 0 ? (uint64_t)size / sizeof(uint64_t) : 0;
    bpf_seq_write(context->meta->seq, &sleeper, sizeof sleeper);
    return 0;
}

/* Not every kernel lets a helper write to the context, so the name goes by way of the stack. */
SEC("syscall")
int name_address(struct bpf_naming *naming)
{
    static const char format[] = "%ps";
    __u64 address = naming->address, words[sizeof naming->name / 8] = {0};
    if (bpf_snprintf((char *)words, sizeof words, format, &address, sizeof address) < 0)
        return 1;
#pragma unroll
    for (unsigned i = 0; i < sizeof words / 8; i++)
        ((volatile __u64 *)naming->name)[i] = words[i];
    return 0;
}
