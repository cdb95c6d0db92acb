/* unspool run: becomes the command, with the crash handler preloaded. No process stands in between,
 * so the command's pid, signals and exit status are its own.
 */
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "image/elf.h"
#include "report/crash.h"
#include "sampler/launch.h"

#define OWN_PROGRAM "/proc/self/exe"

enum { OPTION_THREADS = 256, OPTION_JSON, OPTION_NO_HELPER, OPTION_FAST_UNWIND };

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
    {"fast-unwind", OPTION_FAST_UNWIND, NULL, 0,
     "Also speed up its exceptions, backtraces and calls to libunwind", 0},
    {0},
};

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

enum list_end { AT_FRONT, AT_BACK };

static void add_to_variable(const char *name, const char *item, enum list_end end)
{
    const char *before = g_getenv(name);
    g_autofree char *value = !before || !*before ? g_strdup(item)
                             : end == AT_FRONT   ? g_strjoin(":", item, before, NULL)
                                                 : g_strjoin(":", before, item, NULL);
    g_setenv(name, value, TRUE);
}

/* A library to preload. Its folders count from the command's. */
struct library {
    const char *name, *built_in, *installed_in;
    enum list_end end;
};

static const struct library crash_library = {"libunspool-preload.so", "preload",
                                             INSTALLED_LIBRARIES "/unspool", AT_FRONT};
/* It calls no wrapper that comes after it, and its folder holds other libraries. */
static const struct library compat_library = {"libunspool-compat.so", ".", INSTALLED_LIBRARIES,
                                              AT_BACK};

static char *find_folder(const struct library *wanted, const char *self)
{
    g_autofree char *own_folder = g_path_get_dirname(self);
    const char *places[] = {wanted->built_in, wanted->installed_in};
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *folder = g_canonicalize_filename(places[i], own_folder);
        g_autofree char *library = g_build_filename(folder, wanted->name, NULL);
        if (access(library, R_OK) == 0)
            return g_steal_pointer(&folder);
    }
    return NULL;
}

/* musl's loader would stop a program for the library's sake, so where there is one, the path takes
 * a detour through a variable that only glibc's loader expands. */
static char *path_for_loader(const char *folder)
{
    glob_t found;
    bool has_musl = glob("/lib/ld-musl-*", 0, NULL, &found) == 0;
    globfree(&found);
    return g_strconcat(has_musl ? "/$LIB/../../.." : "", folder, NULL);
}

static bool preload(const struct library *wanted)
{
    g_autofree char *self = g_file_read_link(OWN_PROGRAM, NULL);
    g_autofree char *folder = self ? find_folder(wanted, self) : NULL;
    if (!folder) {
        cli_say("cannot find %s from %s; install unspool again", wanted->name,
                self ? self : OWN_PROGRAM);
        return false;
    }
    if (strpbrk(folder, ":;$")) {
        cli_say("cannot preload from %s: the loader can't take a path with ':', ';' or '$'; "
                "install unspool elsewhere",
                folder);
        return false;
    }
    /* The loader splits LD_PRELOAD at spaces, but not its search path. */
    g_autofree char *path = path_for_loader(folder);
    g_autofree char *library = g_build_filename(path, wanted->name, NULL);
    if (strchr(folder, ' '))
        add_to_variable("LD_LIBRARY_PATH", path, wanted->end);
    add_to_variable("LD_PRELOAD", strchr(folder, ' ') ? wanted->name : library, wanted->end);
    g_setenv(CRASH_HELPER_VARIABLE, self, TRUE);
    return true;
}

/* Why the loader won't preload into this program, or NULL if nothing says so. */
static const char *obstacle_in(const char *program)
{
    struct stat status;
    if (stat(program, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    if (((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
        ((status.st_mode & S_ISGID) && status.st_gid != getgid()))
        return "it changes its user or group";
    g_autoptr(GMappedFile) file = g_mapped_file_new(program, FALSE, NULL);
    struct elf elf;
    if (!file || usp_elf_open(&elf, (struct bytes){(uint8_t *)g_mapped_file_get_contents(file),
                                                   g_mapped_file_get_length(file)}))
        return NULL;
    Elf64_Phdr segment;
    uint64_t soname;
    if (!usp_elf_find_segment(&elf, PT_INTERP, &segment)) /* The loader itself has none. */
        return usp_elf_dynamic(&elf, DT_SONAME, &soname) ? NULL : "it is linked statically";
    const char *loader = bytes_string(usp_elf_segment_bytes(&elf, &segment), 0);
    return loader && strstr(loader, "ld-musl") ? "it uses musl" : NULL;
}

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
    const char *obstacle = program ? obstacle_in(program) : NULL;
    if (obstacle)
        cli_say("a crash in %s will go unreported: %s; have it call unspool_crash_install()", name,
                obstacle);
    if ((arguments.fast_unwind && !preload(&compat_library)) || !preload(&crash_library))
        return EXIT_FAILURE;
    /* AddressSanitizer otherwise refuses to start after another library. */
    add_to_variable("ASAN_OPTIONS", "verify_asan_link_order=0", AT_FRONT);
    execvp(name, arguments.command);
    int error = errno;
    cli_say("cannot run %s: %s", name, g_strerror(error));
    return error == ENOENT ? LAUNCH_NOT_FOUND : LAUNCH_CANNOT_RUN;
}

COMMAND(.name = "run", .summary = "Run a command, with a report if it crashes", .run = run_command);
