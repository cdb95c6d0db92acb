/* Opens perf events, asking for less each time that the kernel refuses, and explains a refusal. */
#include "sampler/perf_events.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "sampler/cpu.h"
#include "target/procfs.h"

enum {
    LARGEST_STACK_COPY = 65528,
    SMALLEST_STACK_COPY = 16 << 10,
    LARGEST_RING = 8 << 20,
    SMALLEST_RING = 128 << 10,
    ALL_RINGS = 64 << 20,
    ATTEMPTS_AT_THREADS = 5,
};

struct request {
    const struct sampler_setup *setup;
    int program;
    bool with_kernel, counts_losses;
    size_t ring_size; /* for samples */
    bool ring_refused;
};

static size_t tracker_ring_size(const struct request *request)
{
    size_t share = request->setup->options->measure == MEASURE_CPU ? 16 : 4;
    return MAX(request->ring_size / share, SMALLEST_RING / 2);
}

static struct perf_event_attr software_event(const struct request *request, uint64_t which,
                                             size_t ring_size)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = which,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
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

static struct perf_event_attr sampling_event(const struct request *request, uint64_t which,
                                             uint64_t period)
{
    struct perf_event_attr attr = software_event(request, which, request->ring_size);
    attr.sample_period = period;
    attr.exclude_idle = true;
    if (request->program >= 0)
        return attr;
    attr.sample_type |=
        PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.read_format = request->counts_losses ? PERF_FORMAT_LOST : 0;
    attr.exclude_callchain_user = true;
    attr.exclude_callchain_kernel = !request->with_kernel;
    attr.sample_regs_user = PERF_REGISTER_MASK;
    /* A sample takes its full size in the ring, however little stack there is. */
    attr.sample_stack_user =
        CLAMP(request->ring_size / 16, SMALLEST_STACK_COPY, LARGEST_STACK_COPY);
    return attr;
}

static int open_event(const struct request *request, struct perf_event_attr attr, pid_t tid,
                      int cpu, GArray *fds)
{
    int cgroup = request->setup->cgroup;
    int fd = (int)syscall(SYS_perf_event_open, &attr, cgroup >= 0 ? cgroup : tid, cpu, -1,
                          PERF_FLAG_FD_CLOEXEC | (cgroup >= 0 ? PERF_FLAG_PID_CGROUP : 0));
    if (fd >= 0)
        g_array_append_val(fds, fd);
    return fd;
}

static bool send_to_ring(struct perf_events *events, struct request *request, int fd,
                         struct perf_ring *ring, size_t size)
{
    if (ring->control)
        return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) == 0;
    request->ring_refused = !perf_ring_map(ring, fd, size);
    /* By edge, because an event whose thread has exited stays readable. */
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET};
    return !request->ring_refused && epoll_ctl(events->poll_fd, EPOLL_CTL_ADD, fd, &interest) == 0;
}

static bool open_sampler(struct perf_events *events, struct request *request, uint64_t which,
                         uint64_t period, pid_t tid, int cpu)
{
    int fd =
        open_event(request, sampling_event(request, which, period), tid, cpu, events->samplers);
    /* The program takes the samples, but word of throttling still needs a ring. */
    if (fd >= 0 && request->program >= 0)
        return ioctl(fd, PERF_EVENT_IOC_SET_BPF, request->program) == 0 &&
               ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->rings[cpu].fd) == 0;
    return fd >= 0 && send_to_ring(events, request, fd, &events->rings[events->cpu_count + cpu],
                                   request->ring_size);
}

static bool open_on_cpu(struct perf_events *events, struct request *request, pid_t tid, int cpu)
{
    enum session_measure measure = request->setup->options->measure;
    int tracker = open_event(request, tracker_event(request), tid, cpu, events->trackers);
    return tracker >= 0 &&
           send_to_ring(events, request, tracker, &events->rings[cpu],
                        tracker_ring_size(request)) &&
           (measure == MEASURE_OFF_CPU || open_sampler(events, request, PERF_COUNT_SW_CPU_CLOCK,
                                                       request->setup->period_ns, tid, cpu)) &&
           (measure == MEASURE_CPU ||
            open_sampler(events, request, PERF_COUNT_SW_CONTEXT_SWITCHES, 1, tid, cpu));
}

/* Returns 0 or an errno. A thread may have ended, and a CPU may be offline. */
static int open_on_threads(struct perf_events *events, struct request *request, const GArray *tids)
{
    *events = (struct perf_events){
        .poll_fd = epoll_create1(EPOLL_CLOEXEC),
        .trackers = g_array_new(false, false, sizeof(int)),
        .samplers = g_array_new(false, false, sizeof(int)),
        .cpu_count = get_nprocs_conf(),
        .with_kernel = request->with_kernel,
    };
    events->ring_count = events->cpu_count * (request->program < 0 ? 2 : 1);
    events->rings = g_new0(struct perf_ring, events->ring_count);
    int cause = ESRCH;
    for (size_t i = 0; i < tids->len; i++)
        for (int cpu = 0; cpu < (int)events->cpu_count; cpu++)
            if (!open_on_cpu(events, request, g_array_index(tids, pid_t, i), cpu) &&
                (cause = errno) != ESRCH && cause != ENODEV)
                return cause;
    return events->samplers->len ? 0 : cause;
}

static GArray *threads_of(const struct sampler_setup *setup)
{
    if (setup->pid)
        return procfs_tasks(setup->pid);
    pid_t any = -1;
    return g_array_append_val(g_array_new(false, false, sizeof any), any);
}

/* A thread that started while we attached may have inherited all, some or none of the events. */
static bool has_new_threads(const struct sampler_setup *setup, const GArray *tids)
{
    g_autoptr(GArray) now = threads_of(setup);
    size_t old = 0;
    /* Threads are listed oldest first, so a new one comes last. */
    while (now->len && old < tids->len &&
           g_array_index(tids, pid_t, old) != g_array_index(now, pid_t, now->len - 1))
        old++;
    return old == tids->len;
}

static bool ask_for_less(struct request *request, int cause)
{
    if (request->ring_refused)
        return (request->ring_size /= 2) >= SMALLEST_RING;
    if (cause == EINVAL && request->counts_losses) {
        request->counts_losses = false;
        return true;
    }
    /* A context switch happens in the kernel, so it can't be sampled without it. */
    if (cause == EACCES && request->with_kernel &&
        request->setup->options->measure == MEASURE_CPU) {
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
        return g_strdup(
            "it takes a file descriptor for each thread on each CPU; raise `ulimit -n`");
    if (cause == EPERM || cause == ENOSYS)
        return g_strdup(
            "perf_event_open is blocked, as by a container's seccomp filter; give it CAP_PERFMON");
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

static void control_all(const GArray *fds, unsigned long command)
{
    for (size_t i = 0; i < fds->len; i++)
        ioctl(g_array_index(fds, int, i), command, 0);
}

bool perf_events_open(struct perf_events *events, const struct sampler_setup *setup, int program,
                      GError **error)
{
    struct request request = {setup, program, .with_kernel = true, .counts_losses = true,
                              .ring_size = LARGEST_RING};
    while (request.ring_size > LARGEST_RING / 8 && request.ring_size * get_nprocs() > ALL_RINGS)
        request.ring_size /= 2;
    for (unsigned attempts = 0;;) {
        g_autoptr(GArray) tids = threads_of(setup);
        request.ring_refused = false;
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
            g_set_error_literal(error, SAMPLER_ERROR, SAMPLER_UNAVAILABLE, reason);
            return false;
        }
    }
    if (!request.with_kernel)
        recorder_note(setup->recorder,
                      "time spent in the kernel is missing; to see it, run as root, "
                      "or set kernel.perf_event_paranoid to 1");
    if (!setup->launch) {
        control_all(events->trackers, PERF_EVENT_IOC_ENABLE);
        control_all(events->samplers, PERF_EVENT_IOC_ENABLE);
    }
    return true;
}

void perf_events_stop(struct perf_events *events)
{
    control_all(events->samplers, PERF_EVENT_IOC_DISABLE);
}

struct perf_totals perf_events_totals(const struct perf_events *events)
{
    struct perf_totals totals = {0};
    for (size_t i = 0; i < events->samplers->len; i++) {
        struct perf_totals one = {0};
        if (read(g_array_index(events->samplers, int, i), &one, sizeof one) > 0)
            totals = (struct perf_totals){totals.count + one.count, totals.lost + one.lost};
    }
    return totals;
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
    close(events->poll_fd);
    close_all(events->samplers);
    close_all(events->trackers);
}
