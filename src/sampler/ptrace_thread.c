/* One thread under the ptrace sampler. See ptrace_thread.h for the rules. */
#include "sampler/ptrace_thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/native.h"
#include "target/procfs.h"
#include "target/tracee_state.h"

#define DORMANT_AFTER_NS NS_PER_SECOND
/* A sleep is reported in parts of at most this, so that it shows in a profile taken meanwhile. */
#define LONGEST_SLEEP_NS ((int64_t)NS_PER_SECOND)

/* From /proc/TID/schedstat, which costs a tenth of /proc/TID/status. */
struct schedule {
    uint64_t cpu_ns, turns; /* on a CPU */
};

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

static bool read_schedule(const struct ptrace_thread *thread, struct schedule *schedule)
{
    char text[96] = "";
    return pread(thread->schedstat, text, sizeof text - 1, 0) > 0 &&
           sscanf(text, "%" SCNu64 " %*u %" SCNu64, &schedule->cpu_ns, &schedule->turns) == 2;
}

struct ptrace_thread *ptrace_thread_new(struct ptrace_context *context, pid_t tid)
{
    struct thread_status status;
    if (!tracee_status(tid, &status) || status.tracer != gettid())
        return NULL;
    g_autofree char *path = g_strdup_printf("/proc/%d/schedstat", tid);
    struct ptrace_thread *thread = g_new(struct ptrace_thread, 1);
    *thread = (struct ptrace_thread){.context = context,
                                     .tid = tid,
                                     .schedstat = open(path, O_RDONLY | O_CLOEXEC),
                                     .tick_ns = monotonic_ns(),
                                     .status = status};
    thread->status.state = 'R'; /* so that the first tick looks again */
    read_schedule(thread, &thread->schedule);
    return thread;
}

/* Pays off the balance with the stack of the sampled sleep, if there is one. */
static void charge_sleep(struct ptrace_thread *thread)
{
    if (thread->sampled_sleep.number && thread->balance_ns > 0 &&
        recorder_repeat(thread->context->setup->recorder, thread->tid,
                        thread->tick_ns - thread->balance_ns, thread->balance_ns, true))
        thread->balance_ns = 0;
}

void ptrace_thread_free(struct ptrace_thread *thread)
{
    struct ptrace_context *context = thread->context;
    struct schedule last;
    charge_sleep(thread);
    context->uncharged_ns += thread->balance_ns;
    if (context->setup->options->measure == MEASURE_CPU && read_schedule(thread, &last) &&
        last.cpu_ns > thread->schedule.cpu_ns)
        context->uncharged_ns += (int64_t)(last.cpu_ns - thread->schedule.cpu_ns);
    if (context->uncharged_ns > 0) {
        recorder_lose(context->setup->recorder, context->uncharged_ns / context->setup->period_ns);
        context->uncharged_ns %= (int64_t)context->setup->period_ns;
    }
    g_hash_table_remove(context->faults, GINT_TO_POINTER(thread->tid));
    if (thread->schedstat >= 0)
        close(thread->schedstat);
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

/* Nothing tells a tracer of an mmap. But a newly mapped file can't have run without a page fault,
 * and memory that was only made executable shows as a pc that we don't know. */
static void refresh_mappings(struct ptrace_thread *thread, uint64_t pc)
{
    struct ptrace_context *context = thread->context;
    pid_t pid = thread->status.pid;
    void *faults = GSIZE_TO_POINTER(count_page_faults(thread->tid));
    if (faults && faults == g_hash_table_lookup(context->faults, GINT_TO_POINTER(pid)) &&
        layout_find(recorder_layout(context->setup->recorder, pid, thread->tid), pc))
        return;
    recorder_reload(context->setup->recorder, pid, thread->tid);
    g_hash_table_insert(context->faults, GINT_TO_POINTER(pid), faults);
}

static void take_sample(struct ptrace_thread *thread, enum state_result result,
                        const struct thread_state *state)
{
    struct ptrace_context *context = thread->context;
    struct memory memory = {.read = page_cache_read,
                            .context = &context->memory,
                            .signature_mask = state->signature_mask};
    struct sample sample = {
        .time_ns = monotonic_ns(),
        .weight_ns = context->setup->period_ns,
        .pid = thread->status.pid,
        .tid = thread->tid,
        .off_cpu = !is_running(thread),
        .user = result == STATE_READ ? USER_STACK_RAW : USER_STACK_32_BIT,
        .registers = &state->registers,
        .memory = &memory,
        .thread_pointer = state->thread_pointer,
    };
    if (result == STATE_READ)
        refresh_mappings(thread, state->registers.value[NATIVE_ARCH->pc]);
    tracee_open_memory(thread->tid, &context->memory);
    recorder_rename(context->setup->recorder, sample.pid, sample.tid, thread->status.name);
    recorder_sample(context->setup->recorder, &sample);
    thread->balance_ns -= (int64_t)sample.weight_ns;
    /* A thread that is seldom caught running owes several periods. */
    while (!sample.off_cpu && thread->balance_ns >= (int64_t)sample.weight_ns / 2 &&
           recorder_repeat(context->setup->recorder, sample.tid, sample.time_ns, sample.weight_ns,
                           false))
        thread->balance_ns -= (int64_t)sample.weight_ns;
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
    bool has_schedule = read_schedule(thread, &schedule);
    if (has_schedule && !is_running(thread) && schedule.turns == thread->schedule.turns)
        return false;
    uint64_t preemptions = thread->status.preemptions;
    if (!tracee_status(thread->tid, &thread->status))
        thread->status.state = 'X';
    thread->was_preempted = thread->status.preemptions != preemptions;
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

static void sample_or_interrupt(struct ptrace_thread *thread)
{
    /* An uninterruptible sleep would have to end first. It is walked as it is, and the request to
     * stop only keeps the thread from changing its stack meanwhile. */
    thread->asked_to_stop = thread->status.state != 'D';
    tracee_interrupt(thread->tid);
    struct thread_state state;
    if (!thread->asked_to_stop && tracee_sleeping_state(thread->tid, &state) == STATE_READ) {
        take_sample(thread, STATE_READ, &state);
        thread->sampled_sleep = sleep_at(thread->status.sleeps, &state);
    }
}

void ptrace_thread_tick(struct ptrace_thread *thread, uint64_t now_ns)
{
    if (thread->asked_to_stop || now_ns < thread->tick_ns)
        return;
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
    if (counts && !thread->sampled_sleep.number && thread->balance_ns >= 0)
        sample_or_interrupt(thread);
}

/* A thread that has woken counts as running while it waits for a CPU, with its sleep's stack. */
static bool had_just_woken(const struct ptrace_thread *thread)
{
    struct schedule schedule;
    return !thread->was_preempted && read_schedule(thread, &schedule) &&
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
    take_sample(thread, result, &state);

    /* This stop was one more sleep. Unless job control holds it, going back is another. */
    uint64_t number = thread->status.sleeps + (stop->kind == TRACEE_JOB_STOPPED ? 1 : 2);
    thread->sampled_sleep = sleep_at(is_running(thread) ? 0 : number, &state);
    if (result == STATE_32_BIT && !is_running(thread) &&
        tracee_sleeping_state(thread->tid, &state) == STATE_READ)
        thread->sampled_sleep = sleep_at(number, &state);
}
