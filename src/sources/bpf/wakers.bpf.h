/* The program behind --wakers: a sample of whoever makes a thread of the target runnable.
 *
 * 1. sched_waking fires in the waker's own context, which sched_wakeup need not.
 * 2. A waker outside the target gives its name and kernel stack alone. Nobody asked for its code,
 *    and its mappings are not followed.
 */
#pragma once

/* A raw tracepoint's argument can't be dereferenced, as is_target() would. */
static __always_inline bool is_woken_target(struct task_struct *woken)
{
    const uint8_t *all = all_task_flags();
    if (!all || !all[0])
        return false;
    uint64_t pid = id_of(BPF_CORE_READ(woken, group_leader, thread_pid));
    OPAQUE(pid);
    uint8_t flags = all[pid % BPF_MAX_IDS];
    if (settings.lists_targets)
        return flags & BPF_TASK_TARGET;
    return !(flags & BPF_TASK_IGNORED) &&
           (!settings.cgroup || has_target_cgroup(BPF_CORE_READ(woken, cgroups)));
}

SEC("?raw_tp/sched_waking")
int on_waking(struct bpf_raw_tracepoint_args *context)
{
    struct task_struct *woken = (void *)context->args[0], *task = bpf_get_current_task_btf();
    uint32_t id = is_woken_target(woken) ? id_of(BPF_CORE_READ(woken, thread_pid)) : 0;
    if (!id || id == id_in_our_namespace(task))
        return 0;
    struct scratch *scratch = claim_scratch();
    if (!scratch) {
        count_loss();
        return 0;
    }
    open_sample(task, scratch);
    scratch->sample.woken = id;
    BPF_CORE_READ_STR_INTO(&scratch->sample.waker_name, task, group_leader, comm);
    return take_stacks(context, task, scratch, STACK_KERNEL | (is_target(task) ? STACK_USER : 0));
}
