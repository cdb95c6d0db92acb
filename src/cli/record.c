/* `unspool record`: samples a target, writes the profile, and sums it up on stderr. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/heap_summary.h"
#include "cli/options/debug_dir.h"
#include "cli/options/events.h"
#include "cli/options/heap.h"
#include "cli/options/output.h"
#include "cli/options/targets.h"
#include "profile/naming/naming.h"
#include "profile/source_files.h"
#include "profile/views/latency.h"
#include "target/clock.h"
#include "target/downloads.h"

#define PROGRESS_NS (250 * NS_PER_MS)

struct arguments {
    struct session_options options;
    struct outputs outputs;
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    (void)argument;
    struct arguments *arguments = state->input;
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->child_inputs[0] = &arguments->options;
    state->child_inputs[1] = &arguments->outputs;
    state->child_inputs[2] = state->child_inputs[3] = &arguments->options;
    return 0;
}

static const struct argp record_argp = {
    .parser = parse_option,
    .args_doc = "-- COMMAND [ARGUMENT...]\n-p PID\n--cgroup PATH\n-a",
    .doc = "Profile a command, a process, a cgroup or the whole system, with whole stacks.\v"
           "Without -o, writes unspool-DATE-TIME.html. The default rate is 999 Hz, or 99 Hz with "
           "ptrace. "
           "Ctrl-C ends a recording, and the profile is still written. With --heap, SIGUSR1 "
           "writes a numbered snapshot, and the recording goes on.",
    .children = (const struct argp_child[]){{&targets_argp, 0, NULL, 0},
                                            {&outputs_argp, 0, "Output:", 3},
                                            {&heap_argp, 0, NULL, 2},
                                            {&events_argp, 0, NULL, 2},
                                            {&debug_dir_argp, 0, NULL, 4},
                                            {0}},
};

/* Rounded down, so that 100% means all. */
static double percent(uint64_t part, uint64_t all)
{
    uint64_t tenths = part * 1000 / MAX(all, 1);
    return (double)tenths / 10;
}

static char *describe(struct session_progress progress)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRIu64 " sample%s in %.1f s", progress.samples,
                    progress.samples == 1 ? "" : "s", (double)progress.elapsed_ns / NS_PER_SECOND);
    if (progress.with_user_stack)
        g_string_append_printf(text, ", %.1f%% whole",
                               percent(progress.whole, progress.with_user_stack));
    g_string_append_printf(text, ", %" PRIu64 " lost (%s sampler", progress.lost, progress.sampler);
    if (progress.walked_in_kernel)
        g_string_append_printf(text, ", %.1f%% walked in the kernel",
                               percent(progress.walked_in_kernel, progress.with_user_stack));
    return g_string_free(g_string_append_c(text, ')'), false);
}

/* A command may be using the terminal, and a line that we redraw would erase its output. */
static bool may_show_progress(const struct session_options *options)
{
    return !options->heap && tcgetpgrp(STDERR_FILENO) == getpgrp() &&
           g_strcmp0(getenv("TERM"), "dumb") != 0 && (!options->command || !isatty(STDOUT_FILENO));
}

static void say_why_cut_short(const struct profile *profile)
{
    uint32_t strings = interner_count(profile->strings);
    g_autofree uint64_t *counts = g_new0(uint64_t, strings);
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_value *values = profile_values(profile, profile_sample(profile, i));
        uint64_t count = 0;
        for (size_t measure = 0; measure < profile_measure_count(profile); measure++)
            count = MAX(count, values[measure].count);
        counts[profile_sample(profile, i)->cut_reason] += count;
    }
    for (uint32_t reason = 1; reason < strings; reason++)
        if (counts[reason])
            cli_say("%" PRIu64 " cut short: %s", counts[reason], profile_string(profile, reason));
}

static void say_latencies(const struct profile *profile)
{
    enum { SHOWN_STACKS = 5 };
    g_autoptr(GString) text = g_string_new(NULL);
    latency_append_tables(profile, SHOWN_STACKS, text);
    fprintf(stderr, "%s%s", text->str, text->len ? "\n" : "");
}

static bool write_profile(struct session *session, struct outputs *outputs, GError **error)
{
    downloads_allow_waiting(cli_say);
    g_autoptr(Profile) profile = session_take_profile(session);
    size_t notes = profile->notes->len; /* outputs_write() says those that it adds */
    bool written = outputs_write(outputs, profile, error);
    for (size_t i = 0; i < notes; i++)
        cli_say("%s", profile_string(profile, g_array_index(profile->notes, uint32_t, i)));
    g_autofree char *advice = naming_advice(profile);
    if (advice)
        cli_say("%s", advice);
    say_why_cut_short(profile);
    struct session_progress progress = session_progress(session);
    bool is_heap = g_str_equal(profile_measure(profile, 0).name, "alloc_objects");
    say_latencies(profile);
    if (is_heap)
        heap_say_sites(profile);
    g_autofree char *summary = is_heap ? heap_describe(profile) : describe(progress);
    g_autofree char *names = written ? outputs_names(outputs) : NULL;
    cli_say("%s%s%s", summary, written ? "; wrote " : "", written ? names : "");
    return written;
}

static void write_snapshot(struct session *session, const struct outputs *outputs, unsigned number)
{
    g_autoptr(GError) error = NULL;
    struct outputs numbered = outputs_numbered(outputs, number);
    if (!write_profile(session, &numbered, &error))
        cli_say("%s", error->message);
    outputs_clear(&numbered);
}

static void sample(struct session *session, const struct session_options *options,
                   const struct outputs *outputs)
{
    bool shown = false;
    for (unsigned snapshots = 0; session_run(session, PROGRESS_NS);) {
        if (session_wants_snapshot(session))
            write_snapshot(session, outputs, ++snapshots);
        /* After Ctrl-S, a write would hold up sampling. */
        if (!may_show_progress(options) ||
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) <= 0)
            continue;
        g_autofree char *line = describe(session_progress(session));
        /* With wrapping off, so that it stays one line in a narrow window. */
        fprintf(stderr, "\033[?7lunspool: %s; Ctrl-C stops\033[K\033[?7h\r", line);
        shown = true;
    }
    if (shown)
        fputs("\033[K", stderr);
}

/* A shell only leaves a loop on Ctrl-C if its child died of it. */
static int exit_status_like(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    if (WTERMSIG(wait_status) == SIGINT) {
        sigset_t interrupt;
        sigemptyset(&interrupt);
        sigaddset(&interrupt, SIGINT);
        raise(SIGINT);
        sigprocmask(SIG_UNBLOCK, &interrupt, NULL);
    }
    return 128 + WTERMSIG(wait_status);
}

static int record(const struct session_options *options, struct outputs *outputs)
{
    g_autoptr(GError) error = NULL;
    struct session *session = NULL;
    if (!outputs_check(outputs, OUTPUTS_DEFAULT_TO_FILE, &error))
        return targets_fail(error);
    heap_warn(options);
    if (!(session = session_start(options, &error)))
        return targets_fail(error);
    sample(session, options, outputs);
    int our_status = EXIT_SUCCESS;
    if (!session_command_ran(session, &error) || !write_profile(session, outputs, &error))
        our_status = targets_fail(error);
    if (session_command_runs(session))
        cli_say("waiting for %s to end", options->command[0]);
    int wait_status = session_wait(session);
    session_free(session);
    return our_status ? our_status : exit_status_like(wait_status);
}

static int run(int argc, char **argv)
{
    struct arguments arguments = {0};
    argp_parse(&record_argp, argc, argv, ARGP_IN_ORDER, NULL, &arguments);
    if (arguments.outputs.with_source)
        arguments.outputs.source_roots = arguments.options.source_roots = source_roots_new();
    int status = record(&arguments.options, &arguments.outputs);
    g_clear_pointer(&arguments.options.source_roots, source_roots_free);
    events_clear(&arguments.options.events);
    outputs_clear(&arguments.outputs);
    return status;
}

COMMAND(.name = "record", .summary = "Profile a command, a process, a cgroup or the whole system",
        .survives_sigpipe = true, .run = run);
