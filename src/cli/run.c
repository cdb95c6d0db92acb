/* unspool run: becomes the command, with the crash handler preloaded. No process stands in between,
 * so the command's pid, signals and exit status are its own.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "report/crash.h"
#include "sources/launch.h"
#include "sources/preloading.h"

enum { OPTION_THREADS = 256, OPTION_JSON, OPTION_NO_HELPER, OPTION_FAST_UNWIND, OPTION_DUMP_ON };

struct run_arguments {
    const char *output;
    GString *words;
    bool fast_unwind;
    char **command;
};

static const struct argp_option options[] = {
    {"output", 'o', "FILE", 0, "Append reports to FILE, not to standard error", 0},
    {"threads", OPTION_THREADS, NULL, 0, "Add the stacks of the other threads", 0},
    {"json", OPTION_JSON, NULL, 0, "Write each report as one line of JSON", 0},
    {"no-helper", OPTION_NO_HELPER, NULL, 0,
     "Start no process after a crash, and so give no source lines", 0},
    {"dump-on", OPTION_DUMP_ON, "SIGNAL", 0,
     "On this signal, such as QUIT, report every thread's stack and carry on", 0},
    {"fast-unwind", OPTION_FAST_UNWIND, NULL, 0,
     "Also speed up its exceptions, backtraces and calls to libunwind", 0},
    {0},
};

/* A number, or a name with or without SIG. 0 if it is neither, or can't be handled and survived. */
static int dump_signal_named(const char *text)
{
    guint64 number = 0;
    g_ascii_string_to_unsigned(text, 10, 1, SIGRTMAX, &number, NULL);
    text += g_ascii_strncasecmp(text, "SIG", 3) == 0 ? 3 : 0;
    for (int each = 1; each < SIGRTMIN; each++)
        if (sigabbrev_np(each) && g_ascii_strcasecmp(sigabbrev_np(each), text) == 0)
            number = each;
    return number == SIGKILL || number == SIGSTOP || is_crash_signal((int)number) ? 0 : (int)number;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
    struct run_arguments *arguments = state->input;
    switch (key) {
    case 'o':
        arguments->output = value;
        return 0;
    case OPTION_THREADS:
    case OPTION_JSON:
    case OPTION_NO_HELPER:
        g_string_append_printf(arguments->words, "%s%s", arguments->words->len ? "," : "",
                               options[1 + key - OPTION_THREADS].name);
        return 0;
    case OPTION_DUMP_ON:
        if (!dump_signal_named(value))
            argp_error(
                state,
                "--dump-on needs a signal that can be survived, such as QUIT or USR1, not '%s'",
                value);
        g_string_append_printf(arguments->words, "%sdump=%d", arguments->words->len ? "," : "",
                               dump_signal_named(value));
        return 0;
    case OPTION_FAST_UNWIND:
        arguments->fast_unwind = true;
        return 0;
    case ARGP_KEY_ARGS:
        arguments->command = state->argv + state->next;
        return 0;
    case ARGP_KEY_NO_ARGS:
        argp_error(state, "give a command to run");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp parser = {
    .options = options,
    .parser = parse_option,
    .args_doc = "-- COMMAND [ARGUMENT...]",
    .doc = "Run a command, and report its stack if it, or any program that it starts, crashes.",
};

static const struct preloaded crash_library = {"libunspool-preload.so", "preload", "unspool",
                                               AT_FRONT};
/* It calls no wrapper that comes after it, and its folder holds other libraries. */
static const struct preloaded compat_library = {"libunspool-compat.so", ".", ".", AT_BACK};

/* The file is made only after a crash, so see now that it could be. */
static bool set_output(const char *output)
{
    g_autofree char *path = g_canonicalize_filename(output, NULL);
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        errno = EISDIR;
    } else if (access(path, W_OK) == 0 || (errno == ENOENT && access(folder, W_OK | X_OK) == 0)) {
        g_setenv(CRASH_OUTPUT_VARIABLE, path, TRUE);
        return true;
    }
    cli_say("cannot write %s: %s", output, g_strerror(errno));
    return false;
}

static int run_command(int argc, char **argv)
{
    g_autoptr(GString) words = g_string_new(NULL);
    struct run_arguments arguments = {.words = words};
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &arguments);
    if (arguments.output && !set_output(arguments.output))
        return EXIT_FAILURE;
    if (words->len)
        g_setenv(CRASH_OPTIONS_VARIABLE, words->str, TRUE);

    const char *name = arguments.command[0];
    g_autofree char *program = g_find_program_in_path(name);
    const char *obstacle = program ? preloading_obstacle(program) : NULL;
    if (obstacle)
        cli_say("a crash in %s will go unreported: %s; have it call unspool_crash_install()", name,
                obstacle);
    g_autoptr(GError) failure = NULL;
    if ((arguments.fast_unwind && !preloading_add(&compat_library, &failure)) ||
        !preloading_add(&crash_library, &failure))
        return cli_fail(failure);
    g_autofree char *self = g_file_read_link(OWN_PROGRAM, NULL);
    g_setenv(CRASH_HELPER_VARIABLE, self, TRUE);
    execvp(name, arguments.command);
    int error = errno;
    cli_say("cannot run %s: %s", name, g_strerror(error));
    return error == ENOENT ? LAUNCH_NOT_FOUND : LAUNCH_CANNOT_RUN;
}

COMMAND(.name = "run", .summary = "Run a command, with a report if it crashes", .run = run_command);
