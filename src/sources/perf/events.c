/* Opens perf events, asking for less each time that the kernel refuses, and explains a refusal. */
#include "sources/perf/events.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "sources/live/descendants.h"
#include "sources/perf/cpu.h"
#include "sources/perf/tick.h"
#include "target/procfs.h"

enum {
    LARGEST_STACK_COPY = 65528,
    SMALLEST_STACK_COPY = 16 << 10,
    LARGEST_RING = 8 << 20,
    SMALLEST_RING = 128 << 10,
    ALL_RINGS = 64 << 20,
    ATTEMPTS_AT_THREADS = 5,
    MOST_FINE_CLOCKS = 4096, /* more would take too long to open, and to switch */
};

/* The fine clock takes a few percent of the CPU. With the stream, a ring has to hold its ticks for
 * as long as we may have to wait for a CPU. */
#define FINEST_NS       (NS_PER_MS / 10)
#define RING_LASTS_NS   (8 * NS_PER_MS)
#define MOST_FINE_TICKS 10

struct request {
    const struct sampler_setup *setup;
    const int *programs;
    int poll_fd;
    GArray *cpus; /* int: those that are online */
    bool with_kernel, counts_losses, with_fine_clock;
    size_t ring_size; /* for samples */
    bool ring_refused;
    const struct event *counter; /* the one that is being opened, if any */
    size_t required_threads;     /* the rest are descendants, which may be another user's */
    bool has_refused_threads;
};

static size_t tracker_ring_size(const struct request *request)
{
    size_t share = request->setup->options->measure == MEASURE_CPU ? 16 : 4;
    return MAX(request->ring_size / share, SMALLEST_RING / 2);
}

/* A sample takes this much of the ring, however little stack there is. */
static size_t stack_copy_size(const struct request *request)
{
    size_t samples = request->setup->options->events.count ? 1024 : 16; /* events come in bursts */
    return CLAMP(request->ring_size / samples, SMALLEST_STACK_COPY, LARGEST_STACK_COPY);
}

static uint64_t fine_period_ns(const struct request *request)
{
    uint64_t period_ns = request->setup->period_ns;
    uint64_t fine_ns = MAX(period_ns / MOST_FINE_TICKS, FINEST_NS);
    if (!request->programs)
        fine_ns = MAX(fine_ns, RING_LASTS_NS * stack_copy_size(request) / request->ring_size);
    /* A draw is shorter than what it is given. */
    return request->with_fine_clock && fine_ns <= period_ns / 2 ? tick_draw_ns(fine_ns * 11 / 10)
                                                                : 0;
}

static struct perf_event_attr software_event(const struct request *request, uint64_t which,
                                             size_t ring_size)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = which,
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .sample_id_all = true,
        .use_clockid = true,
        .clockid = CLOCK_MONOTONIC,
        .disabled = true,
        .enable_on_exec = request->setup->launch != NULL,
        .inherit = request->setup->pid != 0,
        .exclude_kernel = !request->with_kernel,
        .exclude_hv = true,
        .watermark = true,
        .wakeup_watermark = ring_size / 4,
    };
}

static struct perf_event_attr tracker_event(const struct request *request)
{
    struct perf_event_attr attr =
        software_event(request, PERF_COUNT_SW_DUMMY, tracker_ring_size(request));
    attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = true;
    attr.context_switch = request->setup->options->measure != MEASURE_CPU;
    return attr;
}

static struct perf_event_attr sampling_event(const struct perf_events *events,
                                             const struct request *request, enum event_kind kind)
{
    struct perf_event_attr attr = software_event(
        request, kind == EVENT_SWITCH ? PERF_COUNT_SW_CONTEXT_SWITCHES : PERF_COUNT_SW_CPU_CLOCK,
        request->ring_size);
    attr.sample_period = kind == EVENT_SWITCH  ? 1
                         : kind == EVENT_CLOCK ? events->tick_ns
                                               : events->fine_ns;
    attr.enable_on_exec &= kind != EVENT_FINE_CLOCK;
    attr.exclude_idle = true;
    if (request->programs)
        return attr;
    attr.sample_type |= PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.read_format = request->counts_losses ? PERF_FORMAT_LOST : 0;
    attr.exclude_callchain_user = true;
    attr.exclude_callchain_kernel = !request->with_kernel;
    attr.sample_regs_user = PERF_REGISTER_MASK;
    attr.sample_stack_user = stack_copy_size(request);
    return attr;
}

static struct perf_event_attr counter_event(const struct perf_events *events,
                                            const struct request *request, unsigned index)
{
    const struct event_options *options = &request->setup->options->events;
    const struct event *counter = &options->each[index];
    struct perf_event_attr attr = sampling_event(events, request, EVENT_COUNTER);
    attr.type = counter->pmu;
    attr.config = counter->number;
    attr.exclude_idle = counter->pmu == PERF_TYPE_SOFTWARE;
    attr.sample_period = MAX(options->period, 1);
    if (counter->by_rate && !options->period) {
        attr.freq = true;
        attr.sample_freq = NS_PER_SECOND / request->setup->period_ns;
        attr.sample_type |= PERF_SAMPLE_PERIOD;
    }
    return attr;
}

static struct perf_event_attr witness_event(const struct request *request)
{
    struct perf_event_attr attr = software_event(request, PERF_COUNT_SW_DUMMY, 0);
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
    return attr;
}

static void describe_events(struct perf_events *events, const struct request *request)
{
    events->each = g_new0(struct perf_event, PERF_EVENT_SLOTS);
    events->by_id = g_hash_table_new(NULL, NULL);
    for (int kind = 0; kind < EVENT_KINDS; kind++) {
        events->fds[kind] = g_array_new(false, false, sizeof(int));
        events->each[kind].kind = kind;
        events->each[kind].attr = kind == EVENT_WITNESS   ? witness_event(request)
                                  : kind == EVENT_TRACKER ? tracker_event(request)
                                                          : sampling_event(events, request, kind);
    }
    for (unsigned i = 0; i < request->setup->options->events.count; i++)
        events->each[EVENT_COUNTER + i] =
            (struct perf_event){EVENT_COUNTER, i, counter_event(events, request, i)};
}

static int open_event(struct perf_events *events, const struct request *request, unsigned slot,
                      pid_t tid, size_t cpu_index)
{
    struct perf_event *event = &events->each[slot];
    enum event_kind kind = event->kind;
    int cpu = g_array_index(request->cpus, int, cpu_index);
    /* A cgroup's events keep time only while it runs. */
    int cgroup = kind == EVENT_WITNESS ? -1 : request->setup->cgroup;
    int fd = (int)syscall(SYS_perf_event_open, &event->attr, cgroup >= 0 ? cgroup : tid, cpu, -1,
                          PERF_FLAG_FD_CLOEXEC | (cgroup >= 0 ? PERF_FLAG_PID_CGROUP : 0));
    if (fd < 0)
        return fd;
    g_array_append_val(events->fds[kind], fd);
    /* The copies that new threads inherit write their records under this id too. */
    uint64_t id = 0;
    ioctl(fd, PERF_EVENT_IOC_ID, &id);
    g_hash_table_insert(events->by_id, GSIZE_TO_POINTER(id), event);
    return fd;
}

static bool send_to_ring(struct request *request, const struct perf_event *event, int fd,
                         struct perf_ring *ring, size_t size)
{
    if (ring->control)
        return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0;
    request->ring_refused = !perf_ring_map(ring, fd, &event->attr, size);
    /* By edge, because an event whose thread has exited stays readable. */
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET};
    return !request->ring_refused && epoll_ctl(request->poll_fd, EPOLL_CTL_ADD, fd, &interest) == 0;
}

static bool open_sampler(struct perf_events *events, struct request *request, unsigned slot,
                         pid_t tid, size_t cpu)
{
    int fd = open_event(events, request, slot, tid, cpu);
    /* The program takes the samples, but word of throttling still needs a ring. */
    if (fd >= 0 && request->programs)
        return ioctl(fd, PERF_EVENT_IOC_SET_BPF, request->programs[slot]) == 0 &&
               ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->rings[cpu].fd) == 0;
    return fd >= 0 && send_to_ring(request, &events->each[slot], fd,
                                   &events->rings[events->cpu_count + cpu], request->ring_size);
}

static bool open_counters(struct perf_events *events, struct request *request, pid_t tid,
                          size_t cpu)
{
    const struct event_options *options = &request->setup->options->events;
    for (unsigned i = 0; i < options->count; i++) {
        request->counter = &options->each[i];
        if (request->counter->type == EVENT_TYPE_COUNTER &&
            !open_sampler(events, request, EVENT_COUNTER + i, tid, cpu))
            return false;
    }
    request->counter = NULL;
    return true;
}

static bool open_on_cpu(struct perf_events *events, struct request *request, pid_t tid, size_t cpu)
{
    enum session_measure measure = request->setup->options->measure;
    int tracker = open_event(events, request, EVENT_TRACKER, tid, cpu);
    return tracker >= 0 &&
           (request->setup->pid || open_event(events, request, EVENT_WITNESS, -1, cpu) >= 0) &&
           send_to_ring(request, &events->each[EVENT_TRACKER], tracker, &events->rings[cpu],
                        tracker_ring_size(request)) &&
           open_counters(events, request, tid, cpu) &&
           (!sampler_has_clock(request->setup) ||
            open_sampler(events, request, EVENT_CLOCK, tid, cpu)) &&
           (!events->fine_ns || open_sampler(events, request, EVENT_FINE_CLOCK, tid, cpu)) &&
           (measure == MEASURE_CPU || open_sampler(events, request, EVENT_SWITCH, tid, cpu));
}

/* Returns 0 or an errno. A thread may have ended, and a CPU may have gone offline. */
static int open_on_threads(struct perf_events *events, struct request *request, const GArray *tids)
{
    *events = (struct perf_events){
        .cpu_count = request->cpus->len,
        .tick_ns = tick_draw_ns(request->setup->period_ns),
        .witnessed_ns = g_new0(uint64_t, request->cpus->len),
        .fine_ns = fine_period_ns(request),
        .with_kernel = request->with_kernel,
        .counts_losses = request->counts_losses && !request->programs,
    };
    describe_events(events, request);
    events->ring_count = events->cpu_count * (!request->programs ? 2 : 1);
    events->rings = g_new0(struct perf_ring, events->ring_count);
    int cause = ESRCH;
    for (size_t i = 0; i < tids->len; i++)
        for (size_t cpu = 0; cpu < events->cpu_count; cpu++) {
            if (open_on_cpu(events, request, g_array_index(tids, pid_t, i), cpu))
                continue;
            if ((cause = errno) == EACCES && i >= request->required_threads)
                request->has_refused_threads = true;
            else if (cause != ESRCH && cause != ENODEV)
                return cause;
        }
    const struct event_options *options = &request->setup->options->events;
    bool only_tracks = events_are_wanted(options) && !events_have(options, EVENTS_OF_COUNTERS);
    size_t opened = events->fds[EVENT_CLOCK]->len + events->fds[EVENT_SWITCH]->len +
                    events->fds[only_tracks ? EVENT_TRACKER : EVENT_COUNTER]->len;
    return opened ? 0 : cause;
}

/* A virtual machine often has room for far more CPUs than it has. The list is like "0-3,8". */
static GArray *online_cpus(void)
{
    g_autofree char *list = NULL;
    if (!g_file_get_contents("/sys/devices/system/cpu/online", &list, NULL, NULL))
        list = g_strdup_printf("0-%d", get_nprocs_conf() - 1);
    GArray *cpus = g_array_new(false, false, sizeof(int));
    for (char *rest = list, *range; (range = strsep(&rest, ","));) {
        int cpu = (int)strtol(range, &range, 10);
        for (long last = *range == '-' ? strtol(range + 1, NULL, 10) : cpu; cpu <= last; cpu++)
            g_array_append_val(cpus, cpu);
    }
    return cpus;
}

/* Sets `required` to how many, from the first, are threads of the processes that were named. */
static GArray *threads_of(const struct sampler_setup *setup, size_t *required)
{
    GArray *tids = g_array_new(false, false, sizeof(pid_t));
    g_autoptr(GArray) others = g_array_new(false, false, sizeof(pid_t));
    g_autoptr(GArray) pids = sampler_processes(setup);
    for (size_t i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        g_autoptr(GArray) own = procfs_tasks(pid);
        g_array_append_vals(pids_contain(setup->roots, pid) ? tids : others, own->data, own->len);
    }
    if (!setup->pid)
        g_array_append_vals(tids, &(pid_t){-1}, 1);
    *required = tids->len;
    return g_array_append_vals(tids, others->data, others->len);
}

/* A thread that started while we attached may have inherited all, some or none of the events. */
static bool has_new_threads(const struct sampler_setup *setup, const GArray *tids)
{
    g_autoptr(GHashTable) old = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < tids->len; i++)
        g_hash_table_add(old, GINT_TO_POINTER(g_array_index(tids, pid_t, i)));
    g_autoptr(GArray) now = threads_of(setup, &(size_t){0});
    for (size_t i = 0; i < now->len; i++)
        if (!g_hash_table_contains(old, GINT_TO_POINTER(g_array_index(now, pid_t, i))))
            return true;
    return false;
}

/* A context switch happens in the kernel, so it can't be sampled without it. */
static bool needs_kernel(const struct session_options *options)
{
    bool needs = options->measure != MEASURE_CPU;
    for (unsigned i = 0; i < options->events.count; i++)
        needs |= options->events.each[i].in_kernel;
    return needs;
}

static bool ask_for_less(struct request *request, int cause)
{
    if (request->ring_refused)
        return (request->ring_size /= 2) >= SMALLEST_RING;
    if (cause == EMFILE && request->with_fine_clock) {
        request->with_fine_clock = false;
        return true;
    }
    if (cause == EINVAL && request->counts_losses) {
        request->counts_losses = false;
        return true;
    }
    if (cause == EACCES && request->with_kernel && !needs_kernel(request->setup->options)) {
        request->with_kernel = false;
        return true;
    }
    return false;
}

static char *explain(const struct request *request, int cause)
{
    const struct sampler_setup *setup = request->setup;
    if (request->ring_refused)
        return g_strdup(
            "there is not enough lockable memory for perf's buffers; raise `ulimit -l`");
    if (cause == EMFILE)
        return g_strdup("it takes file descriptors for each thread on each CPU; raise `ulimit -n`");
    if (cause == EPERM || cause == ENOSYS)
        return g_strdup(
            "perf_event_open is blocked, as by a container's seccomp filter; give it CAP_PERFMON");
    if (request->counter && (cause == ENOENT || cause == EOPNOTSUPP || cause == ENODEV))
        return g_strdup_printf("this CPU has no counter for %s, as is usual in a virtual machine; "
                               "leave out -e to sample CPU time",
                               request->counter->name);
    if (setup->cgroup >= 0 && (cause == ENOENT || cause == EBADF))
        return g_strdup("it is not a cgroup of the hierarchy that has the perf_event controller");
    if (cause != EACCES)
        return g_strdup_printf("perf_event_open: %s", g_strerror(cause));

    g_autofree char *setting = NULL;
    g_file_get_contents("/proc/sys/kernel/perf_event_paranoid", &setting, NULL, NULL);
    long level = setting ? strtol(setting, NULL, 10) : -1;
    long needed = !setup->pid ? 0 : request->with_kernel ? 1 : 2;
    if (level > needed)
        return g_strdup_printf("kernel.perf_event_paranoid is %ld; run as root, or set it to %ld",
                               level, needed);
    return g_strdup("permission denied; run as root, or as the user that it belongs to");
}

static enum error_code code_for(const struct request *request, int cause)
{
    if (request->ring_refused || cause == EMFILE)
        return ERROR_TOO_LARGE;
    return cause == EACCES || cause == EPERM ? ERROR_DENIED : ERROR_UNSUPPORTED;
}

static void control_all(const GArray *fds, unsigned long command)
{
    for (size_t i = 0; i < fds->len; i++)
        ioctl(g_array_index(fds, int, i), command, 0);
}

bool perf_events_open(struct perf_events *events, const struct sampler_setup *setup,
                      const int *programs, int poll_fd, GError **error)
{
    g_autoptr(GArray) cpus = online_cpus();
    struct request request = {
        .setup = setup,
        .programs = programs,
        .poll_fd = poll_fd,
        .cpus = cpus,
        .with_kernel = true,
        .counts_losses = true,
        .with_fine_clock = sampler_has_thread_clocks(setup),
        .ring_size = setup->options->events.count && !programs ? ALL_RINGS : LARGEST_RING,
    };
    while (request.ring_size > LARGEST_RING / 8 && request.ring_size * cpus->len > ALL_RINGS)
        request.ring_size /= 2;
    for (unsigned attempts = 0;;) {
        g_autoptr(GArray) tids = threads_of(setup, &request.required_threads);
        request.ring_refused = false;
        request.with_fine_clock &= tids->len * cpus->len <= MOST_FINE_CLOCKS;
        int cause = open_on_threads(events, &request, tids);
        if (!cause && !has_new_threads(setup, tids))
            break;
        if (!cause && ++attempts == ATTEMPTS_AT_THREADS) {
            recorder_note(setup->recorder, "threads kept starting while we attached, and one that "
                                           "started just then may be missing");
            break;
        }
        perf_events_close(events);
        if (cause && !ask_for_less(&request, cause)) {
            g_autofree char *reason = explain(&request, cause);
            g_set_error_literal(error, COMMAND_ERROR, code_for(&request, cause), reason);
            return false;
        }
    }
    if (request.has_refused_threads)
        recorder_note(setup->recorder, "descendants that are another user's, or privileged, are "
                                       "missing; to see them, run as root");
    if (!request.with_kernel)
        recorder_note(setup->recorder,
                      "%s in the kernel is missing; to see it, run as root, "
                      "or set kernel.perf_event_paranoid to 1",
                      setup->options->events.count ? "what happens" : "time spent");
    for (int kind = 0; kind < EVENT_KINDS && !setup->launch; kind++)
        if (kind != EVENT_FINE_CLOCK)
            control_all(events->fds[kind], PERF_EVENT_IOC_ENABLE);
    return true;
}

void perf_events_use_clock(struct perf_events *events, bool fine)
{
    control_all(events->fds[fine ? EVENT_CLOCK : EVENT_FINE_CLOCK], PERF_EVENT_IOC_DISABLE);
    control_all(events->fds[fine ? EVENT_FINE_CLOCK : EVENT_CLOCK], PERF_EVENT_IOC_ENABLE);
}

void perf_events_stop(struct perf_events *events)
{
    for (int kind = EVENT_TRACKER + 1; kind < EVENT_KINDS; kind++)
        control_all(events->fds[kind], PERF_EVENT_IOC_DISABLE);
}

const struct perf_event *perf_events_parse(const struct perf_events *events,
                                           const struct perf_ring *ring, struct bytes bytes,
                                           struct perf_record *record)
{
    uint64_t id = perf_record_field(ring->attr, bytes, PERF_SAMPLE_ID);
    const struct perf_event *event = g_hash_table_lookup(events->by_id, GSIZE_TO_POINTER(id));
    event = event ? event : &events->each[EVENT_TRACKER];
    return perf_record_parse(&event->attr, bytes, record) ? event : NULL;
}

/* An event has one of the two figures after its count. */
enum { READ_COUNT, READ_LOST, READ_TIME_ENABLED = READ_LOST, READ_WORDS };

bool perf_events_miss_a_cpu(struct perf_events *events)
{
    g_autoptr(GArray) cpus = online_cpus();
    bool misses = cpus->len != events->cpu_count;
    const GArray *fds = events->fds[EVENT_WITNESS];
    for (size_t i = 0; i < fds->len; i++) {
        uint64_t words[READ_WORDS] = {0};
        misses |= read(g_array_index(fds, int, i), words, sizeof words) <= 0 ||
                  words[READ_TIME_ENABLED] == events->witnessed_ns[i];
        events->witnessed_ns[i] = words[READ_TIME_ENABLED];
    }
    return misses;
}

/* An event's figures include those of all threads that inherited it. */
static uint64_t read_all(const GArray *fds, int word)
{
    uint64_t total = 0;
    for (size_t i = 0; i < fds->len; i++) {
        uint64_t words[READ_WORDS] = {0};
        if (read(g_array_index(fds, int, i), words, sizeof words) > 0)
            total += words[word];
    }
    return total;
}

uint64_t perf_events_cpu_ns(const struct perf_events *events)
{
    return read_all(events->fds[EVENT_CLOCK], READ_COUNT) +
           read_all(events->fds[EVENT_FINE_CLOCK], READ_COUNT);
}

uint64_t perf_events_lost(const struct perf_events *events, enum event_kind kind)
{
    return read_all(events->fds[kind], READ_LOST);
}

static void close_all(GArray *fds)
{
    for (size_t i = 0; i < fds->len; i++)
        close(g_array_index(fds, int, i));
    g_array_unref(fds);
}

void perf_events_close(struct perf_events *events)
{
    for (size_t i = 0; i < events->ring_count; i++)
        perf_ring_unmap(&events->rings[i]);
    g_free(events->rings);
    g_free(events->each);
    g_hash_table_unref(events->by_id);
    g_free(events->witnessed_ns);
    for (int kind = EVENT_KINDS; kind-- > 0;)
        close_all(events->fds[kind]);
}
