/* One thread under the ptrace sampler. See ptrace_thread.h for the rules. */
#include "sampler/ptrace_thread.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/native.h"
#include "target/procfs.h"
#include "target/tracee_call.h"

#define DORMANT_AFTER_NS NS_PER_SECOND
/* A sleep is reported in parts of at most this, so that it shows in a profile taken meanwhile. */
#define LONGEST_SLEEP_NS ((int64_t)NS_PER_SECOND)

/* By chance, ticks catch a program more often than is its due. It is passed over only once it is
 * this many samples ahead, or it would be passed over just as often when it is behind. */
enum { MOST_SAMPLES_AHEAD = 3 };

/* The sleep that the thread's last sample showed. */
struct sleep {
    uint64_t number; /* thread_status.sleeps during it; 0 if the last sample showed none */
    uint64_t pc, sp;
};

struct ptrace_thread {
    struct ptrace_context *context;
    pid_t tid;
    int schedstat;
    int64_t balance_ns;

    /* As of the last tick. */
    uint64_t tick_ns, awake_ns;
    struct schedule schedule;
    struct thread_status status;
    bool was_preempted; /* since the tick before */

    bool asked_to_stop;
    struct sleep sampled_sleep;
};

static int64_t *pool_of(const struct ptrace_thread *thread)
{
    GHashTable *pools = thread->context->pools;
    if (!g_hash_table_contains(pools, thread->status.name))
        g_hash_table_insert(pools, g_strdup(thread->status.name), g_new0(int64_t, 1));
    return g_hash_table_lookup(pools, thread->status.name);
}

struct ptrace_thread *ptrace_thread_new(struct ptrace_context *context, pid_t tid, bool is_newborn)
{
    struct thread_status status;
    if (!tracee_status(tid, &status) || status.tracer != gettid())
        return NULL;
    struct ptrace_thread *thread = g_new(struct ptrace_thread, 1);
    *thread = (struct ptrace_thread){.context = context,
                                     .tid = tid,
                                     .schedstat = tracee_open_schedule(tid),
                                     .tick_ns = monotonic_ns(),
                                     .status = status};
    thread->status.state = 'R'; /* so that the first tick looks again */
    if (!is_newborn)
        tracee_read_schedule(thread->schedstat, &thread->schedule);
    int64_t *pool = pool_of(thread);
    thread->balance_ns = MIN(0, *pool + MOST_SAMPLES_AHEAD * (int64_t)context->setup->period_ns);
    *pool -= thread->balance_ns;
    return thread;
}

void ptrace_thread_move_account(struct ptrace_thread *thread, pid_t tid)
{
    if (thread->schedstat >= 0)
        close(thread->schedstat);
    thread->schedstat = tid ? tracee_open_schedule(tid) : -1;
    if (!tid) {
        thread->balance_ns = 0;
        thread->tick_ns = monotonic_ns();
    }
}

/* Pays off the balance with the stack of the sampled sleep, if there is one. */
static void charge_sleep(struct ptrace_thread *thread)
{
    if (thread->sampled_sleep.number && thread->balance_ns > 0 &&
        recorder_repeat(thread->context->setup->recorder, thread->tid,
                        thread->tick_ns - thread->balance_ns, thread->balance_ns, true))
        thread->balance_ns = 0;
}

static bool report_unsampled(const struct ptrace_thread *thread, uint64_t now_ns)
{
    const struct sampler_setup *setup = thread->context->setup;
    if (recorder_unsampled(setup->recorder, thread->tid, now_ns, setup->period_ns))
        return true;
    /* The recorder hears of a thread only with its first sample. */
    recorder_rename(setup->recorder, thread->status.pid, thread->tid, thread->status.name);
    return recorder_unsampled(setup->recorder, thread->tid, now_ns, setup->period_ns);
}

static void settle(struct ptrace_thread *thread, uint64_t now_ns)
{
    const struct sampler_setup *setup = thread->context->setup;
    enum session_measure measure = setup->options->measure;
    struct schedule last;
    if (measure == MEASURE_CPU && tracee_read_schedule(thread->schedstat, &last))
        thread->balance_ns += (int64_t)(last.cpu_ns - thread->schedule.cpu_ns);
    charge_sleep(thread);
    if (measure == MEASURE_WALL && !thread->sampled_sleep.number && thread->status.state != 'Z')
        thread->balance_ns += (int64_t)(now_ns - thread->tick_ns);

    int64_t *pool = pool_of(thread), period_ns = (int64_t)setup->period_ns;
    for (*pool += thread->balance_ns; *pool >= period_ns / 2; *pool -= period_ns)
        if (measure == MEASURE_OFF_CPU || !report_unsampled(thread, now_ns))
            recorder_lose(setup->recorder, 1);
}

void ptrace_thread_free(struct ptrace_thread *thread)
{
    if (!thread)
        return;
    settle(thread, monotonic_ns());
    g_hash_table_remove(thread->context->faults, GINT_TO_POINTER(thread->tid));
    ptrace_thread_move_account(thread, 0);
    g_free(thread);
}

static bool is_running(const struct ptrace_thread *thread)
{
    return thread->status.state == 'R';
}

/* The whole process's, minor and major. */
static uint64_t count_page_faults(pid_t tid)
{
    g_autofree char *text = procfs_read(tid, "stat");
    const char *after_name = text ? strrchr(text, ')') : NULL;
    uint64_t minor = 0, major = 0;
    if (after_name)
        sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %*u %" SCNu64 " %*u %" SCNu64, &minor,
               &major);
    return minor + major;
}

static struct layout *layout_of(const struct ptrace_thread *thread)
{
    return recorder_layout(thread->context->setup->recorder, thread->status.pid, thread->tid);
}

/* Nothing tells a tracer of an mmap. But a newly mapped file can't have run without a page fault,
 * and memory that was only made executable shows as a pc that we don't know. */
static void refresh_mappings(struct ptrace_thread *thread, uint64_t pc)
{
    struct ptrace_context *context = thread->context;
    pid_t pid = thread->status.pid;
    void *faults = GSIZE_TO_POINTER(count_page_faults(thread->tid));
    if (faults && faults == g_hash_table_lookup(context->faults, GINT_TO_POINTER(pid)) &&
        layout_find(layout_of(thread), pc))
        return;
    recorder_reload(context->setup->recorder, pid, thread->tid);
    g_hash_table_insert(context->faults, GINT_TO_POINTER(pid), faults);
}

static struct memory open_memory(struct ptrace_thread *thread, const struct thread_state *state)
{
    tracee_open_memory(thread->tid, &thread->context->memory);
    return (struct memory){.read = page_cache_read,
                           .context = &thread->context->memory,
                           .signature_mask = state->signature_mask};
}

/* `sample` needs only its user stack. */
static void charge(struct ptrace_thread *thread, struct sample sample)
{
    const struct sampler_setup *setup = thread->context->setup;
    sample.time_ns = monotonic_ns();
    sample.weight_ns = setup->period_ns;
    sample.pid = thread->status.pid;
    sample.tid = thread->tid;
    sample.off_cpu = !is_running(thread);
    recorder_rename(setup->recorder, sample.pid, sample.tid, thread->status.name);
    recorder_sample(setup->recorder, &sample);
    thread->balance_ns -= (int64_t)sample.weight_ns;
    /* A thread that is seldom caught running owes several periods. */
    while (!sample.off_cpu && thread->balance_ns >= (int64_t)sample.weight_ns / 2 &&
           recorder_repeat(setup->recorder, sample.tid, sample.time_ns, sample.weight_ns, false))
        thread->balance_ns -= (int64_t)sample.weight_ns;
}

/* A sample of native frames alone, by the mappings that we know. */
static struct sample walk_natively(struct ptrace_thread *thread, const struct thread_state *state)
{
    struct ptrace_context *context = thread->context;
    const struct layout *layout = layout_of(thread);
    struct memory memory = open_memory(thread, state);
    struct sample sample = {
        .user = USER_STACK_WALKED,
        .walked = {.frames = context->frames, .stack_pointers = context->stack_pointers},
        .generation = layout->generation};
    layout_walk(layout, &state->registers, &memory,
                context->setup->options->frame_pointers ? WALK_FRAME_POINTERS : WALK_FAST,
                &sample.walked, USER_STACK_MAX_DEPTH);
    return sample;
}

/* Reading the mappings takes most of a stop. But a whole stack whose binaries are all still in
 * their places is right, whatever else has been mapped. */
static bool sample_by_known_mappings(struct ptrace_thread *thread, const struct thread_state *state)
{
    struct layout *layout = layout_of(thread);
    const struct mapping *checked = layout_find(layout, state->registers.value[NATIVE_ARCH->pc]);
    const struct mapping *checked_before = checked; /* stacks go to and fro between binaries */
    if (layout->jit || python_process_of(layout) || !mapping_is_in_place(checked, thread->tid))
        return false;
    struct sample sample = walk_natively(thread, state);
    if (sample.walked.end != UNSPOOL_END_WHOLE)
        return false;
    for (size_t i = 0; i < sample.walked.depth; i++) {
        const struct mapping *mapping =
            layout_find(layout, frame_word_lookup_pc(sample.walked.frames[i]));
        if (mapping == checked)
            continue;
        if (mapping != checked_before && !mapping_is_in_place(mapping, thread->tid))
            return false;
        checked_before = checked;
        checked = mapping;
    }
    charge(thread, sample);
    return true;
}

static void sample_stopped(struct ptrace_thread *thread, enum state_result result,
                           const struct thread_state *state)
{
    if (result == STATE_READ && sample_by_known_mappings(thread, state))
        return;
    struct memory memory = open_memory(thread, state);
    if (result == STATE_READ)
        refresh_mappings(thread, state->registers.value[NATIVE_ARCH->pc]);
    charge(thread,
           (struct sample){.user = result == STATE_READ ? USER_STACK_RAW : USER_STACK_32_BIT,
                           .registers = &state->registers,
                           .memory = &memory,
                           .thread_pointer = state->thread_pointer});
}

static struct sleep sleep_at(uint64_t number, const struct thread_state *state)
{
    const uint64_t *value = state->registers.value;
    return (struct sleep){number, value[NATIVE_ARCH->pc], value[NATIVE_ARCH->sp]};
}

/* A call that will be restarted may show the pc on its instruction, or just past it. */
static bool is_same_sleep(struct sleep a, struct sleep b)
{
    return a.number == b.number && a.sp == b.sp && a.pc - b.pc + 4 <= 8;
}

/* Brings the thread's figures up to date. False if it has been asleep since the last tick. */
static bool look(struct ptrace_thread *thread, uint64_t now_ns)
{
    const struct ptrace_context *context = thread->context;
    if (!is_running(thread) && now_ns - thread->awake_ns > DORMANT_AFTER_NS &&
        (context->ticks + thread->tid) % context->dormant_stride != 0)
        return false;
    struct schedule schedule;
    bool has_schedule = tracee_read_schedule(thread->schedstat, &schedule);
    if (has_schedule && !is_running(thread) && schedule.turns == thread->schedule.turns)
        return false;
    uint64_t preemptions = thread->status.preemptions;
    if (!tracee_status(thread->tid, &thread->status))
        thread->status.state = 'X';
    thread->was_preempted = thread->status.preemptions != preemptions;
    /* One that has slept since we attached is likely to go on sleeping. */
    if (!has_schedule || schedule.turns != thread->schedule.turns || is_running(thread))
        thread->awake_ns = now_ns;
    if (has_schedule)
        thread->schedule = schedule;
    else if (is_running(thread))
        thread->schedule.cpu_ns += now_ns - thread->tick_ns;
    return true;
}

static bool is_in_sampled_sleep(const struct ptrace_thread *thread)
{
    struct thread_state state;
    return !is_running(thread) && tracee_sleeping_state(thread->tid, &state) == STATE_READ &&
           is_same_sleep(sleep_at(thread->status.sleeps, &state), thread->sampled_sleep);
}

/* Returns false if that takes a stop: for other registers, or because the thread has woken. */
static bool sample_asleep(struct ptrace_thread *thread)
{
    struct ptrace_context *context = thread->context;
    struct thread_state state;
    if (!strchr("SD", thread->status.state) ||
        tracee_sleeping_state(thread->tid, &state) != STATE_READ)
        return false;
    /* The count of faults takes time for each thread, so one check serves all that sleep. */
    if (g_hash_table_add(context->fresh, GINT_TO_POINTER(thread->status.pid)))
        refresh_mappings(thread, state.registers.value[NATIVE_ARCH->pc]);
    struct sample sample = walk_natively(thread, &state);

    bool is_complete =
        sample.walked.end == UNSPOOL_END_WHOLE && !python_process_of(layout_of(thread));
    if (!is_complete && thread->status.state == 'S' && !tracee_call_is_fragile(thread->tid))
        return false;
    struct schedule now;
    if (!tracee_read_schedule(thread->schedstat, &now) || now.turns != thread->schedule.turns)
        return false;
    charge(thread, sample);
    thread->sampled_sleep = sleep_at(thread->status.sleeps, &state);
    return true;
}

static void ask_to_stop(struct ptrace_thread *thread)
{
    thread->asked_to_stop = true;
    tracee_interrupt(thread->tid);
}

void ptrace_thread_visit_sleeper(struct ptrace_thread *thread)
{
    if (!sample_asleep(thread))
        ask_to_stop(thread);
}

bool ptrace_thread_tick(struct ptrace_thread *thread, uint64_t now_ns)
{
    if (thread->asked_to_stop || now_ns < thread->tick_ns)
        return false;
    uint64_t old_cpu_ns = thread->schedule.cpu_ns;
    if (look(thread, now_ns) && thread->sampled_sleep.number && !is_in_sampled_sleep(thread)) {
        charge_sleep(thread);
        thread->sampled_sleep.number = 0;
    }

    enum session_measure measure = thread->context->setup->options->measure;
    bool counts = !strchr("ZX", thread->status.state) &&
                  (measure == MEASURE_WALL || is_running(thread) == (measure == MEASURE_CPU));
    if (measure == MEASURE_CPU)
        thread->balance_ns += (int64_t)(thread->schedule.cpu_ns - old_cpu_ns);
    else if (counts)
        thread->balance_ns += (int64_t)(now_ns - thread->tick_ns);
    thread->tick_ns = now_ns;

    if (thread->balance_ns >= LONGEST_SLEEP_NS)
        charge_sleep(thread);
    bool is_due = counts && !thread->sampled_sleep.number && thread->balance_ns >= 0;
    if (is_due && is_running(thread))
        ask_to_stop(thread);
    return is_due && !is_running(thread);
}

/* A thread that has woken counts as running while it waits for a CPU, with its sleep's stack. */
static bool had_just_woken(const struct ptrace_thread *thread)
{
    struct schedule schedule;
    return !thread->was_preempted && tracee_read_schedule(thread->schedstat, &schedule) &&
           schedule.turns != thread->schedule.turns;
}

void ptrace_thread_stopped(struct ptrace_thread *thread, const struct tracee_event *stop)
{
    if (!thread->asked_to_stop)
        return;
    thread->asked_to_stop = false;
    if (thread->context->setup->options->measure == MEASURE_CPU && had_just_woken(thread))
        return;
    struct thread_state state;
    enum state_result result = tracee_stopped_state(thread->tid, &state);
    if (result == STATE_UNAVAILABLE)
        return;
    sample_stopped(thread, result, &state);

    /* This stop was one more sleep. Unless job control holds it, going back is another. */
    uint64_t number = thread->status.sleeps + (stop->kind == TRACEE_JOB_STOPPED ? 1 : 2);
    thread->sampled_sleep = sleep_at(is_running(thread) ? 0 : number, &state);
    if (result == STATE_32_BIT && !is_running(thread) &&
        tracee_sleeping_state(thread->tid, &state) == STATE_READ)
        thread->sampled_sleep = sleep_at(number, &state);
}
