/* Turns reports into samples: finds the thread, walks the stack if it is raw, and interns it.
 *
 * Until it is taken, the profile's samples hold ids from `stacks`, not its own.
 */
#include "record/recorder.h"

#include <unspool/symbols.h>

#include "profile/paths.h"
#include "profile/views/waits.h"
#include "record/labels.h"
#include "record/stacks.h"
#include "record/tasks.h"
#include "record/user_stack.h"
#include "record/wait_stacks.h"
#include "runtimes/runtimes.h"

struct recorder {
    struct recorder_options options;
    struct host *host;
    struct tasks tasks;
    struct stacks *stacks;
    struct profile *profile;
    uint64_t start_ns; /* of the profile */
    struct session_progress progress;
    GPtrArray *notes;
    bool distrusts, counts_events;
    struct jit_pages jit;
    struct walked_stack walked;
    uint64_t frames[USER_STACK_MAX_DEPTH], stack_pointers[USER_STACK_MAX_DEPTH];
};

static void begin_profile(struct recorder *recorder, uint64_t time_ns)
{
    recorder->stacks = stacks_new(recorder->host,
                                  recorder->options.symbols_only ? UNSPOOL_SYMBOLS_TABLES_ONLY : 0);
    recorder->profile = profile_new();
    recorder->profile->timed = true;
    recorder->start_ns = time_ns;
}

struct recorder *recorder_new(struct recorder_options options, struct host *host)
{
    struct recorder *recorder = g_new0(struct recorder, 1);
    recorder->options = options;
    recorder->host = recorder->jit.host = host;
    recorder->notes = g_ptr_array_new_with_free_func(g_free);
    tasks_init(&recorder->tasks, host);
    begin_profile(recorder, 0);
    return recorder;
}

void recorder_begin(struct recorder *recorder, uint64_t time_ns)
{
    recorder->start_ns = time_ns;
}

void recorder_free(struct recorder *recorder)
{
    profile_free(recorder->profile);
    stacks_free(recorder->stacks);
    tasks_clear(&recorder->tasks);
    g_ptr_array_unref(recorder->notes);
    g_free(recorder);
}

void recorder_note(struct recorder *recorder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!g_ptr_array_find_with_equal_func(recorder->notes, note, g_str_equal, NULL))
        g_ptr_array_add(recorder->notes, g_steal_pointer(&note));
}

static void load_layout(struct recorder *recorder, struct process *process, pid_t tid)
{
    struct host *host = recorder->host;
    if (!process->layout)
        tasks_reset_layout(&recorder->tasks, process, NULL);
    if (host->load_layout && !host->load_layout(host, process->layout, tid))
        recorder_note(recorder, "some stacks are cut short, since we may not read the mappings of "
                                "their processes; that takes CAP_SYS_PTRACE");
}

static struct layout *layout_of(struct recorder *recorder, struct thread *thread)
{
    if (!thread->process->layout)
        load_layout(recorder, thread->process, 0);
    return thread->process->layout;
}

struct layout *recorder_layout(struct recorder *recorder, pid_t pid, pid_t tid)
{
    return layout_of(recorder, tasks_get(&recorder->tasks, pid, tid));
}

struct layout *recorder_reload(struct recorder *recorder, pid_t pid, pid_t tid)
{
    struct thread *thread = tasks_get(&recorder->tasks, pid, tid);
    load_layout(recorder, thread->process, tid);
    return thread->process->layout;
}

static uint32_t origin_of(struct recorder *recorder, const struct thread *thread)
{
    struct profile *profile = recorder->profile;
    struct process *process = thread->process;
    uint32_t labels = process_labels(profile, tasks_cgroup(&recorder->tasks, process),
                                     process->layout ? process->layout->program : NULL);
    return profile_intern_origin(
        profile,
        (struct profile_origin){
            .pid = MAX(process->pid, 0),
            .tid = MAX(thread->tid, 0),
            .process = profile_intern(profile, process->role ? process->role : process->name),
            .thread = profile_intern(profile, thread->name),
            .labels = labels,
        });
}

/* Counts a sample towards the progress, and returns where it goes in the profile. */
static struct event_site admit(struct recorder *recorder, struct thread *thread,
                               const struct kept_stack *stack, uint64_t time_ns)
{
    const char *role = tasks_role(&recorder->tasks, thread->process, time_ns);
    /* In an exec, the program is not known yet. */
    if (!thread->origin || thread->process->in_exec || role != thread->origin_role) {
        thread->origin_role = role;
        thread->origin = origin_of(recorder, thread);
        if (recorder->host->meet_origin)
            recorder->host->meet_origin(recorder->host, thread->origin, thread->tid);
    }
    recorder->progress.samples++;
    recorder->progress.with_user_stack += stack->has_user_part;
    recorder->progress.whole += stack->has_user_part && !stack->cut_reason;
    recorder->progress.walked_in_kernel += stack->walked_in_kernel;
    return (struct event_site){
        stack->id, thread->origin,
        stack->cut_reason ? profile_intern(recorder->profile, stack->cut_reason) : 0};
}

static void add_sample(struct recorder *recorder, struct thread *thread,
                       const struct kept_stack *stack, uint64_t time_ns, uint64_t weight_ns,
                       bool off_cpu)
{
    struct event_site site = admit(recorder, thread, stack, time_ns);
    profile_add(recorder->profile,
                (struct profile_sample){
                    .time_ns = MAX(time_ns, recorder->start_ns) - recorder->start_ns,
                    .count = 1,
                    .weight = weight_ns,
                    .stack = site.stack,
                    .origin = site.origin,
                    .cut_reason = site.cut_reason,
                    .off_cpu = off_cpu,
                });
}

static bool counts_wait(const struct recorder *recorder, const struct thread *thread,
                        uint64_t time_ns)
{
    const struct wait_options *waits = &recorder->options.waits;
    uint64_t length_ns = time_ns - thread->waiting_ns;
    if (!thread->blocked_ns || time_ns <= thread->blocked_ns)
        return false;
    if (thread->wait_state == 'R')
        return recorder->options.measure == MEASURE_WALL;
    return length_ns >= waits->shortest_ns &&
           (!waits->longest_ns || length_ns <= waits->longest_ns) &&
           (!waits->state || waits->state == thread->wait_state);
}

/* The frames that have been pushed go beyond the leaf of the thread's own. */
static void add_wait(struct recorder *recorder, struct thread *thread, uint64_t time_ns)
{
    struct kept_stack stack = thread->last_stack;
    stacks_push_stack(recorder->stacks, stack.id);
    stack.id = stacks_end(recorder->stacks);
    add_sample(recorder, thread, &stack, thread->blocked_ns, time_ns - thread->blocked_ns, true);
}

static void close_wait(struct thread *thread, uint64_t time_ns)
{
    if (thread->weighed_ns && thread->blocked_ns && time_ns > thread->blocked_ns)
        thread->weighed_ns += time_ns - thread->blocked_ns;
    thread->blocked_ns = 0;
}

static void end_block(struct recorder *recorder, struct thread *thread, uint64_t time_ns)
{
    if (counts_wait(recorder, thread, time_ns)) {
        if (thread->wait_state == 'R')
            stacks_push_named(recorder->stacks, FRAME_LIBRARY, RUNNABLE_NAME, NULL, 0);
        add_wait(recorder, thread, time_ns);
    }
    close_wait(thread, time_ns);
}

/* A perf clock also runs through the context switches, which count as time off the CPU. So in a
 * wall profile, a tick weighs the time since the last that was not spent there. */
static uint64_t weigh(const struct recorder *recorder, struct thread *thread,
                      const struct sample *sample)
{
    enum { LONGEST_GAP = 8 }; /* in periods; a longer one means that samples were lost */
    if (!sample->is_tick || recorder->options.measure != MEASURE_WALL)
        return sample->weight_ns;
    uint64_t gap_ns = sample->time_ns - thread->weighed_ns;
    thread->weighed_ns = sample->time_ns;
    return gap_ns <= LONGEST_GAP * sample->weight_ns ? gap_ns : sample->weight_ns;
}

/* Leaves the frames in `recorder->walked`, and returns all but the id. */
static struct kept_stack walk_user(struct recorder *recorder, struct thread *thread,
                                   const struct sample *sample)
{
    struct walked_stack *stack = &recorder->walked;
    *stack =
        (struct walked_stack){recorder->frames, recorder->stack_pointers, .end = UNSPOOL_END_WHOLE};
    if (sample->user == USER_STACK_NONE)
        return (struct kept_stack){0};
    if (sample->user == USER_STACK_32_BIT) {
        recorder_note(recorder, "32-bit processes are not supported, so they have no user stacks");
        return (struct kept_stack){.has_user_part = true, .cut_reason = "a 32-bit process"};
    }
    struct kept_stack kept = {
        .cut_reason = user_stack_find(sample, layout_of(recorder, thread), &recorder->jit,
                                      recorder->options.frame_pointers, stack),
        .has_user_part = true,
        .walked_in_kernel = sample->walked_in_kernel,
    };
    /* Until an exec returns, the registers are the old program's, and lead nowhere in the new. */
    if (thread->process->in_exec && sample->kernel_depth && kept.cut_reason && stack->depth == 1) {
        stack->depth = 0;
        return (struct kept_stack){0};
    }
    if (thread->process->in_exec)
        thread->origin = 0;
    thread->process->in_exec = false;
    return kept;
}

/* A signal trampoline is returned to but calls nothing, so the byte before it is not its own. */
static uint64_t word_to_name(const struct walked_stack *stack, size_t index)
{
    return stack->frames[index] |
           (index + 1 < stack->depth ? stack->frames[index + 1] & FRAME_INTERRUPTED : 0);
}

static void push_user(struct recorder *recorder, struct layout *layout, const struct sample *sample)
{
    const struct walked_stack *native = &recorder->walked;
    struct merged_stack merged =
        runtimes_merge(layout, native,
                       (recorder->options.interpreter_frames ? MERGE_KEEP_INTERNAL : 0) |
                           (sample->lacks_heap ? MERGE_NO_HEAP : 0));
    for (const char **note = merged.notes; *note; note++)
        recorder_note(recorder, "%s", *note);
    for (size_t i = 0; i < merged.count; i++) {
        size_t index = merged.frames ? merged.frames[i].native_index : i;
        if (merged.frames && merged.frames[i].runtime)
            stacks_push_call(recorder->stacks, &merged.frames[i].call);
        else if (index || !sample->omits_leaf)
            stacks_push_user(recorder->stacks, layout,
                             word_to_name(native, index) - (index ? 0 : sample->probe_distance),
                             sample->time_ns);
    }
}

/* A runtime may name a thread some time after it starts, so it is asked ever more rarely. */
static void ask_runtime_for_name(struct thread *thread)
{
    uint32_t count = ++thread->samples;
    const struct layout *layout = thread->process->layout;
    g_autofree char *name =
        layout->pid && !(count & (count - 1)) ? runtimes_thread_name(layout, thread->tid) : NULL;
    if (!name || g_strcmp0(name, thread->name) == 0)
        return;
    g_free(thread->name);
    thread->name = g_steal_pointer(&name);
    thread->origin = 0;
}

/* Pushes its frames, and returns all but the id. */
static struct kept_stack push_sample(struct recorder *recorder, struct thread *thread,
                                     const struct sample *sample)
{
    struct kept_stack kept = walk_user(recorder, thread, sample);
    stacks_push_kernel(recorder->stacks, sample->kernel_frames, sample->kernel_depth);
    if (sample->kernel_is_cut)
        stacks_push_named(recorder->stacks, FRAME_KERNEL, "[more frames]", NULL, 0);
    if (recorder->walked.depth) {
        push_user(recorder, thread->process->layout, sample);
        ask_runtime_for_name(thread);
    }
    return kept;
}

const struct walked_stack *recorder_sample(struct recorder *recorder, const struct sample *sample)
{
    struct thread *thread = tasks_get(&recorder->tasks, sample->pid, sample->tid);
    if (thread->blocked_ns) {
        /* We never heard when it woke. */
        thread->blocked_ns = thread->weighed_ns = 0;
        recorder_lose(recorder, 1);
    }
    if (recorder->distrusts) {
        recorder_lose(recorder, 1);
        recorder->walked.depth = 0;
        return &recorder->walked;
    }
    thread->last_stack = push_sample(recorder, thread, sample);
    thread->has_stack = true;
    thread->wait_state = sample->wait_state;
    thread->last_stack.id = stacks_end(recorder->stacks);

    if (!sample->off_cpu || sample->weight_ns)
        add_sample(recorder, thread, &thread->last_stack, sample->time_ns,
                   weigh(recorder, thread, sample), sample->off_cpu);
    else if (!thread->exit_ns && sample->tid > 0)
        thread->blocked_ns = thread->waiting_ns = MAX(sample->time_ns, recorder->start_ns);
    return &recorder->walked;
}

void recorder_declare(struct recorder *recorder, const struct profile_measure *measures,
                      size_t count, size_t shown)
{
    recorder->counts_events = true;
    recorder->profile->timed = false;
    profile_declare(recorder->profile, measures, count);
    profile_show(recorder->profile, shown);
}

const struct walked_stack *recorder_locate(struct recorder *recorder, const struct sample *sample,
                                           struct event_site *site)
{
    if (recorder->distrusts) {
        recorder_lose(recorder, 1);
        return NULL;
    }
    struct thread *thread = tasks_get(&recorder->tasks, sample->pid, sample->tid);
    struct kept_stack stack = push_sample(recorder, thread, sample);
    stack.id = stacks_end(recorder->stacks);
    *site = admit(recorder, thread, &stack, sample->time_ns);
    return &recorder->walked;
}

void recorder_count(struct recorder *recorder, const struct event_site *site,
                    const struct profile_value *values, const char *const *labels)
{
    struct profile *profile = recorder->profile;
    struct profile_sample sample = {
        .stack = site->stack, .origin = site->origin, .cut_reason = site->cut_reason};
    if (labels) {
        struct profile_origin origin = *profile_origin(profile, site->origin);
        for (; *labels; labels += 2)
            origin.labels = profile_with_label(profile, origin.labels, labels[0], labels[1]);
        sample.origin = profile_intern_origin(profile, origin);
    }
    profile_add_values(profile, sample, values);
}

static void push_waker(struct recorder *recorder, const struct sample *sample, const char *name)
{
    struct thread *waker = sample->user == USER_STACK_NONE
                               ? NULL
                               : tasks_get(&recorder->tasks, sample->pid, sample->tid);
    struct kept_stack kept = push_sample(recorder, waker, sample);
    const char *role = waker ? tasks_role(&recorder->tasks, waker->process, sample->time_ns) : NULL;
    if (kept.cut_reason)
        stacks_push_named(recorder->stacks, FRAME_LIBRARY, TRUNCATED_NAME, NULL, 0);
    stacks_push_named(recorder->stacks, FRAME_LIBRARY, role ? role : name, NULL, 0);
    stacks_push_named(recorder->stacks, FRAME_LIBRARY, WOKEN_BY_NAME, NULL, 0);
}

const struct walked_stack *recorder_waker(struct recorder *recorder, const struct sample *sample,
                                          const char *name, pid_t woken)
{
    struct thread *thread = tasks_find(&recorder->tasks, woken);
    recorder->walked.depth = 0;
    if (!thread || !thread->blocked_ns || thread->wait_state == 'R' || recorder->distrusts)
        return &recorder->walked;
    if (counts_wait(recorder, thread, sample->time_ns)) {
        push_waker(recorder, sample, name);
        add_wait(recorder, thread, sample->time_ns);
    }
    uint64_t runnable_ns = MAX(sample->time_ns, thread->blocked_ns);
    close_wait(thread, runnable_ns);
    thread->blocked_ns = runnable_ns;
    thread->wait_state = 'R';
    return &recorder->walked;
}

void recorder_preempt(struct recorder *recorder, pid_t tid)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (thread)
        thread->wait_state = 'R';
}

bool recorder_repeat(struct recorder *recorder, pid_t tid, uint64_t time_ns, uint64_t weight_ns,
                     bool off_cpu)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (!thread || !thread->has_stack)
        return false;
    add_sample(recorder, thread, &thread->last_stack, time_ns, weight_ns, off_cpu);
    return true;
}

bool recorder_unsampled(struct recorder *recorder, pid_t tid, uint64_t time_ns, uint64_t weight_ns)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (!thread)
        return false;
    stacks_push_named(recorder->stacks, FRAME_LIBRARY, "[unsampled]", NULL, 0);
    struct kept_stack stack = {.id = stacks_end(recorder->stacks)};
    add_sample(recorder, thread, &stack, time_ns, weight_ns, false);
    return true;
}

void recorder_wake(struct recorder *recorder, pid_t tid, uint64_t time_ns)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (thread)
        end_block(recorder, thread, time_ns);
}

void recorder_forget_block(struct recorder *recorder, pid_t tid)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (thread)
        thread->blocked_ns = 0;
}

bool recorder_has_stack(const struct recorder *recorder, pid_t tid)
{
    const struct thread *thread = tasks_find(&recorder->tasks, tid);
    return thread && thread->has_stack;
}

void recorder_fork(struct recorder *recorder, pid_t parent_pid, pid_t parent_tid, pid_t pid,
                   pid_t tid)
{
    struct thread *parent = tasks_get(&recorder->tasks, parent_pid, parent_tid);
    if (pid != parent_pid)
        layout_of(recorder, parent);
    tasks_fork(&recorder->tasks, parent, pid, tid);
}

void recorder_exec(struct recorder *recorder, pid_t pid, const char *name)
{
    tasks_exec(&recorder->tasks, tasks_get(&recorder->tasks, pid, pid), name);
}

void recorder_rename(struct recorder *recorder, pid_t pid, pid_t tid, const char *name)
{
    tasks_rename(tasks_get(&recorder->tasks, pid, tid), name);
}

void recorder_map(struct recorder *recorder, pid_t pid, pid_t tid, const struct mapped_file *file)
{
    recorder->host->map(recorder->host, recorder_layout(recorder, pid, tid), file);
}

void recorder_exit(struct recorder *recorder, pid_t tid, uint64_t time_ns)
{
    struct thread *thread = tasks_find(&recorder->tasks, tid);
    if (!thread)
        return;
    end_block(recorder, thread, time_ns);
    tasks_exit(&recorder->tasks, thread, time_ns);
}

void recorder_lose(struct recorder *recorder, uint64_t samples)
{
    recorder->profile->lost += samples;
    recorder->progress.lost += samples;
}

void recorder_charge(struct recorder *recorder, uint64_t in_kernel_ns)
{
    recorder->progress.in_kernel_ns += in_kernel_ns;
}

void recorder_distrust(struct recorder *recorder)
{
    recorder->distrusts = true;
    recorder_note(recorder, "we fell behind the kernel's reports of processes and their mappings, "
                            "so the samples of that time are lost");
}

void recorder_start_afresh(struct recorder *recorder)
{
    recorder->distrusts = false;
    tasks_reread(&recorder->tasks);
}

struct session_progress recorder_progress(const struct recorder *recorder)
{
    return recorder->progress;
}

static void name_samples(struct profile *profile, struct stacks *stacks, bool summed)
{
    g_autofree uint32_t *named = stacks_name(stacks, profile);
    g_autofree uint32_t *tidied = g_new0(uint32_t, stack_set_count(&profile->stacks));
    struct profile_sample *samples = (struct profile_sample *)profile->samples->data;
    for (size_t i = 0; i < profile->samples->len; i++) {
        uint32_t stack = named[samples[i].stack];
        if (samples[i].off_cpu && !tidied[stack])
            tidied[stack] = wait_stack_tidy(profile, stack);
        samples[i].stack = samples[i].off_cpu ? tidied[stack] : stack;
    }
    profile->timed = true; /* so that samples whose stacks have the same names are summed */
    if (summed)
        profile_drop_times(profile);
}

struct profile *recorder_take(struct recorder *recorder, uint64_t time_ns)
{
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    GHashTableIter iterator;
    struct thread *thread;
    for (g_hash_table_iter_init(&iterator, recorder->tasks.threads);
         g_hash_table_iter_next(&iterator, NULL, (void **)&thread);) {
        g_ptr_array_add(threads, thread);
        uint64_t blocked_ns = thread->blocked_ns;
        end_block(recorder, thread, time_ns);
        thread->blocked_ns = blocked_ns ? MAX(blocked_ns, time_ns) : 0;
    }

    struct profile *profile = recorder->profile;
    struct stacks *stacks = recorder->stacks;
    struct host *host = recorder->host;
    profile->start_ns = host->epoch_ns ? host->epoch_ns(host, recorder->start_ns) : 0;
    profile->duration_ns = time_ns - recorder->start_ns;
    for (size_t i = 0; i < recorder->notes->len; i++)
        profile_note(profile, "%s", (const char *)recorder->notes->pdata[i]);
    name_samples(profile, stacks, recorder->options.summed || recorder->counts_events);

    begin_profile(recorder, time_ns);
    struct profile_measure measures[PROFILE_MAX_MEASURES];
    for (size_t i = 0; i < profile_measure_count(profile); i++)
        measures[i] = profile_measure(profile, i);
    if (recorder->counts_events)
        recorder_declare(recorder, measures, profile_measure_count(profile), profile->shown);
    for (size_t i = 0; i < threads->len; i++) {
        thread = threads->pdata[i];
        thread->origin = 0;
        thread->has_stack &= recorder->options.measure != MEASURE_CPU && !thread->exit_ns;
        if (thread->has_stack)
            thread->last_stack.id = stacks_copy(recorder->stacks, stacks, thread->last_stack.id);
    }
    stacks_free(stacks);
    tasks_sweep(&recorder->tasks, time_ns);
    if (host->end_profile)
        host->end_profile(host);
    return profile;
}
