/* Finds the target, picks a sampler, and runs it until something ends the session. */
#include "sources/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sources/choice.h"
#include "sources/heap/heap.h"
#include "sources/live/descendants.h"
#include "sources/live/host.h"
#include "target/procfs.h"

/* Where there is no pidfd to say that the target has ended. */
#define CHECK_TARGET_NS (50 * NS_PER_MS)

struct session {
    struct sampler_setup setup;
    struct launch launch;
    const struct sampler_type *type;
    struct sampler *sampler; /* NULL once the session is over */
    struct heap *heap;       /* NULL without --heap */
    bool wants_snapshot;
    char *title;
    int signals, target; /* a signalfd, and a pidfd or -1 */
    size_t watched;      /* the index of that root: those before it have ended */
    uint64_t start_ns, end_ns;
};

/* Profiles are shared, and an argument may be a secret. So only those that name a file are kept. */
static char *describe_command(char **command)
{
    GString *title = g_string_new(command[0]);
    bool elided = false;
    for (char **argument = command + 1; *argument; argument++) {
        bool is_file = access(*argument, F_OK) == 0;
        if (is_file || !elided)
            g_string_append_printf(title, " %s", is_file ? *argument : "...");
        elided = !is_file;
    }
    return g_string_free(title, false);
}

static char *describe_pids(const GArray *pids)
{
    GString *title = g_string_new(pids->len == 1 ? "pid" : "pids");
    for (size_t i = 0; i < pids->len; i++)
        g_string_append_printf(title, "%s %d", i ? "," : "", g_array_index(pids, pid_t, i));
    return g_string_free(title, false);
}

static char *describe(const struct session_options *options)
{
    if (options->command)
        return describe_command(options->command);
    if (options->pids)
        return describe_pids(options->pids);
    return options->cgroup ? g_strconcat("cgroup ", options->cgroup, NULL)
                           : g_strdup("the whole system");
}

static int open_cgroup(const char *path)
{
    static const char *const roots[] = {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/perf_event/",
                                        "/sys/fs/cgroup/unified/"};
    for (size_t i = 0; i < G_N_ELEMENTS(roots); i++) {
        g_autofree char *directory = g_strconcat(roots[i], path, NULL);
        g_autofree char *members = g_strconcat(directory, "/cgroup.procs", NULL);
        if (access(members, F_OK) == 0)
            return open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    return -1;
}

/* A thread's id stands for its process. 0 if there is none. */
static pid_t process_of(pid_t tid)
{
    g_autofree char *status = procfs_read(tid, "status");
    return (pid_t)procfs_number(status, "\nTgid:", 0);
}

static bool find_roots(struct sampler_setup *setup, GError **error)
{
    const GArray *named = setup->options->pids;
    for (size_t i = 0; i < named->len; i++) {
        pid_t id = g_array_index(named, pid_t, i), pid = process_of(id);
        if (!pid)
            return fail_with(error, ERROR_NOT_FOUND,
                             "cannot sample pid %d: there is no such process", id);
        if (!pids_contain(setup->roots, pid))
            g_array_append_val(setup->roots, pid);
    }
    return true;
}

GArray *sampler_processes(const struct sampler_setup *setup)
{
    return descendants_of(setup->roots, setup->options->pids && !setup->options->no_children);
}

static pid_t watched_root(const struct session *session)
{
    return g_array_index(session->setup.roots, pid_t, session->watched);
}

static void watch_root(struct session *session)
{
    if (session->target >= 0)
        close(session->target);
    session->target = (int)syscall(SYS_pidfd_open, watched_root(session), 0);
}

static bool find_target(struct session *session, GError **error)
{
    struct sampler_setup *setup = &session->setup;
    const struct session_options *options = setup->options;
    const char *problem = NULL;
    enum error_code code = ERROR_NOT_FOUND;
    if (options->heap && !(session->heap = heap_open(options, error)))
        return false;
    if (options->command) {
        if (!launch_prepare(&session->launch, options->command, error))
            return false;
        setup->launch = &session->launch;
        g_array_append_val(setup->roots, session->launch.pid);
    } else if (options->pids && !find_roots(setup, error)) {
        return false;
    } else if (options->cgroup && (setup->cgroup = open_cgroup(options->cgroup)) < 0) {
        code = errno == ENOENT ? ERROR_NOT_FOUND : ERROR_DENIED;
        problem = errno == ENOENT
                      ? "there is no such cgroup; give its directory under /sys/fs/cgroup"
                      : g_strerror(errno);
    }
    if (problem)
        g_set_error(error, COMMAND_ERROR, code, "cannot sample %s: %s", session->title, problem);
    if (setup->roots->len) {
        setup->pid = watched_root(session);
        watch_root(session);
    }
    return !problem;
}

/* After the fork, so that the command has none of this. */
static void prepare_ourselves(struct session *session)
{
    sigset_t signals;
    sigemptyset(&signals);
    struct sigaction hangup;
    /* Under nohup, a hang-up is not for us. */
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGQUIT);
    sigaddset(&signals, SIGTERM);
    if (session->heap || session->setup.options->events.allocations)
        sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    session->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);

    static const int resources[] = {RLIMIT_NOFILE, RLIMIT_MEMLOCK};
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        struct rlimit limit;
        if (getrlimit(resources[i], &limit) == 0)
            setrlimit(resources[i], &(struct rlimit){limit.rlim_max, limit.rlim_max});
    }
}

static struct recorder_options recorder_options_of(const struct session_options *options)
{
    return (struct recorder_options){.measure = options->measure,
                                     .waits = options->waits,
                                     .frame_pointers = options->frame_pointers,
                                     .interpreter_frames = options->interpreter_frames,
                                     .summed = options->summed,
                                     .symbols_only = options->symbols_only};
}

/* Now, since a process may end or exec before its first samples reach us. */
static void read_layouts(const struct sampler_setup *setup)
{
    g_autoptr(GArray) pids = sampler_processes(setup);
    for (size_t i = 0; i < pids->len; i++)
        recorder_layout(setup->recorder, g_array_index(pids, pid_t, i),
                        g_array_index(pids, pid_t, i));
}

struct session *session_start(const struct session_options *options, GError **error)
{
    struct session *session = g_new(struct session, 1);
    *session = (struct session){.setup = {.options = options, .cgroup = -1},
                                .title = describe(options),
                                .signals = -1,
                                .target = -1};
    struct sampler_setup *setup = &session->setup;
    setup->roots = g_array_new(false, false, sizeof(pid_t));
    if (find_target(session, error)) {
        prepare_ourselves(session);
        setup->host = live_host_new(options->source_roots);
        setup->recorder = recorder_new(recorder_options_of(options), setup->host);
        session->sampler = session->heap ? heap_start(session->heap, setup)
                                         : choose_sampler(setup, &session->type, error);
        if (!session->sampler)
            g_prefix_error(error, "cannot sample %s: ",
                           options->command ? options->command[0] : session->title);
    }
    if (!session->sampler) {
        session_free(session);
        return NULL;
    }
    session->start_ns = monotonic_ns();
    recorder_begin(setup->recorder, session->start_ns);
    if (setup->launch) {
        launch_release(setup->launch);
    } else {
        read_layouts(setup);
        session->sampler->drain(session->sampler);
    }
    return session;
}

static void stop(struct session *session)
{
    if (!session->sampler)
        return;
    session->end_ns = monotonic_ns();
    session->sampler->finish(session->sampler);
    session->sampler = NULL;
}

/* Returns whether a signal ends the session. The terminal sends Ctrl-C to the command as well,
 * which may live through it. What a process sends to us was meant for the command, so it is passed
 * on. */
static bool take_signals(struct session *session)
{
    bool ends = false;
    struct launch *launch = session->setup.launch;
    struct signalfd_siginfo info;
    while (read(session->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGUSR1 && session->heap) {
            session->wants_snapshot = !session->setup.options->by_interval;
            continue;
        }
        /* A heap is read at once, before the command frees it all on its way out. */
        if (session->heap)
            stop(session);
        bool from_keyboard = info.ssi_code == SI_KERNEL && info.ssi_signo != SIGHUP;
        ends |= !launch || !from_keyboard || session->heap;
        if (launch && !from_keyboard && !launch->ended)
            kill(launch->pid, (int)info.ssi_signo);
    }
    return ends;
}

static bool target_has_ended(struct session *session, bool pidfd_is_ready)
{
    struct launch *launch = session->setup.launch;
    if (launch)
        return launch->ended || ((pidfd_is_ready || session->target < 0) && launch_poll(launch));
    bool has_ended = session->target >= 0 || !session->setup.pid
                         ? pidfd_is_ready
                         : kill(watched_root(session), 0) != 0 && errno == ESRCH;
    if (!has_ended || session->watched + 1 == session->setup.roots->len)
        return has_ended;
    session->watched++;
    watch_root(session);
    return false;
}

enum wakeup { WOKE_TO_WORK, WOKE_BY_SIGNAL, WOKE_AT_END };

static enum wakeup wait_and_drain(struct session *session, uint64_t span_ns)
{
    struct sampler *sampler = session->sampler;
    if (sampler && sampler->tick_ns)
        span_ns = MIN(span_ns, sampler->tick_ns);
    if (session->setup.pid && session->target < 0)
        span_ns = MIN(span_ns, CHECK_TARGET_NS);
    struct pollfd fds[] = {{session->signals, POLLIN, 0},
                           {session->target, POLLIN, 0},
                           {sampler ? sampler->fd : -1, POLLIN, 0}};
    struct timespec timeout = {(time_t)(span_ns / NS_PER_SECOND), (long)(span_ns % NS_PER_SECOND)};
    ppoll(fds, G_N_ELEMENTS(fds), &timeout, NULL);
    if (sampler)
        sampler->drain(sampler);
    if (target_has_ended(session, fds[1].revents))
        return WOKE_AT_END;
    return fds[0].revents && take_signals(session) ? WOKE_BY_SIGNAL : WOKE_TO_WORK;
}

bool session_run(struct session *session, uint64_t span_ns)
{
    uint64_t now = monotonic_ns(), duration_ns = session->setup.options->duration_ns;
    uint64_t last_ns = duration_ns ? session->start_ns + duration_ns : UINT64_MAX;
    uint64_t until_ns = MIN(last_ns, now + MIN(span_ns, UINT64_MAX - now));
    session->wants_snapshot = false;
    while (session->sampler) {
        if (now >= last_ns || wait_and_drain(session, until_ns - now) != WOKE_TO_WORK ||
            (now = monotonic_ns()) >= last_ns)
            stop(session);
        else if (now >= until_ns || session->wants_snapshot)
            return true;
    }
    return false;
}

bool session_wants_snapshot(const struct session *session)
{
    return session->wants_snapshot;
}

struct profile *session_take_profile(struct session *session)
{
    static const char *const measures[] = {
        [MEASURE_CPU] = "cpu", [MEASURE_OFF_CPU] = "off-cpu", [MEASURE_WALL] = "wall"};
    uint64_t end_ns = session->sampler ? monotonic_ns() : session->end_ns;
    if (session->sampler)
        session->sampler->drain(session->sampler);
    enum session_measure measure = session->setup.options->measure;
    struct profile *profile = session->heap ? heap_take(session->heap, end_ns)
                                            : recorder_take(session->setup.recorder, end_ns);
    profile->title = profile_intern(profile, session->title);
    if (session->heap || events_are_wanted(&session->setup.options->events))
        return profile;
    profile->measure = profile_intern(profile, measures[measure]);
    profile->period = measure == MEASURE_CPU ? session->setup.period_ns : 0;
    return profile;
}

struct session_progress session_progress(const struct session *session)
{
    struct session_progress progress = recorder_progress(session->setup.recorder);
    progress.sampler = session->heap ? "heap" : session->type->name;
    progress.elapsed_ns = (session->sampler ? monotonic_ns() : session->end_ns) - session->start_ns;
    return progress;
}

bool session_command_ran(struct session *session, GError **error)
{
    return !session->setup.launch || launch_check(session->setup.launch, error);
}

bool session_command_runs(struct session *session)
{
    return session->setup.launch && !launch_poll(session->setup.launch);
}

int session_wait(struct session *session)
{
    stop(session);
    while (session_command_runs(session))
        wait_and_drain(session, NS_PER_SECOND);
    return session->launch.wait_status;
}

void session_free(struct session *session)
{
    stop(session);
    launch_clear(&session->launch);
    g_clear_pointer(&session->heap, heap_free);
    g_clear_pointer(&session->setup.recorder, recorder_free);
    g_clear_pointer(&session->setup.host, live_host_free);
    const int fds[] = {session->signals, session->target, session->setup.cgroup};
    for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    g_array_unref(session->setup.roots);
    g_free(session->title);
    g_free(session);
}
