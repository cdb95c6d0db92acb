/* unspool_crash_install: settles beforehand all that a handler could not safely look up. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "capture/options.h"
#include "report/crash.h"

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    KNOWN_FLAGS = UNSPOOL_CRASH_ALL_THREADS | UNSPOOL_CRASH_JSON | UNSPOOL_CRASH_NO_HELPER,
};

struct crash_settings usp_crash_settings;

static _Atomic bool installed;

static const char *variable(const char *name)
{
    const char *value = getauxval(AT_SECURE) ? NULL : getenv(name);
    return value && value[0] ? value : NULL;
}

/* The environment has the last word, since it comes from whoever runs the program. */
static void apply_environment(struct unspool_crash_options *options)
{
    const char *words = variable(CRASH_OPTIONS_VARIABLE);
    if (words) {
        options->flags |= strstr(words, "threads") ? UNSPOOL_CRASH_ALL_THREADS : 0;
        options->flags |= strstr(words, "json") ? UNSPOOL_CRASH_JSON : 0;
        options->flags |= strstr(words, "no-helper") ? UNSPOOL_CRASH_NO_HELPER : 0;
        const char *dump = strstr(words, "dump=");
        options->dump_signal = dump ? atoi(dump + strlen("dump=")) : options->dump_signal;
    }
    if (variable(CRASH_OUTPUT_VARIABLE))
        options->path = variable(CRASH_OUTPUT_VARIABLE);
    const char *helper = variable(CRASH_HELPER_VARIABLE);
    if (helper && helper[0] == '/')
        options->helper = helper;
}

/* The helper needs only to find its cache. */
static void keep_cache_variable(char kept[PATH_MAX])
{
    const char *name = variable("XDG_CACHE_HOME") ? "XDG_CACHE_HOME" : "HOME";
    struct writer out = writer_over(kept, PATH_MAX - 1, -1);
    if (variable(name))
        usp_put(&out, "%s=%s", name, variable(name));
    kept[out.total == out.used ? out.used : 0] = '\0';
}

static int settle(struct unspool_crash_options options)
{
    apply_environment(&options);
    struct crash_settings *settings = &usp_crash_settings;
    settings->flags = options.flags;
    settings->fd = options.fd ? options.fd : STDERR_FILENO;
    settings->timeout_ms = options.timeout_ms ? options.timeout_ms : DEFAULT_TIMEOUT_MS;
    settings->path[0] = settings->helper[0] = '\0';
    keep_cache_variable(settings->cache_variable);
    strncpy(settings->version, options.version ? options.version : "",
            sizeof settings->version - 1);
    settings->callback = options.callback;
    settings->callback_data = options.callback_data;
    if (options.dump_signal && usp_dump_on_signal(options.dump_signal) != 0)
        return -1;
    if (options.path && !usp_absolute_path(options.path, settings->path))
        return -1;
    if (getauxval(AT_SECURE) || (options.flags & UNSPOOL_CRASH_NO_HELPER))
        return 0;
    if (options.helper)
        return usp_absolute_path(options.helper, settings->helper) ? 0 : -1;
    usp_helper_find(settings->helper);
    return 0;
}

int unspool_crash_install_with(const struct unspool_crash_options *options)
{
    struct unspool_crash_options known;
    if (!read_options(&known, sizeof known, options) || known.fd < 0 ||
        (known.flags & ~KNOWN_FLAGS) || (known.helper && *known.helper != '/')) {
        errno = EINVAL;
        return -1;
    }
    int error = errno;
    bool first = !atomic_exchange(&installed, true);
    if (first)
        atexit(usp_crash_wait_for_report);
    if (((first || options) && settle(known)) || usp_crash_take_signals(NULL) ||
        usp_crash_prepare_thread())
        return -1;
    errno = error;
    return 0;
}

int unspool_crash_install(void)
{
    return unspool_crash_install_with(NULL);
}

const struct crash_hooks *unspool_crash_hooks(void)
{
    static const struct crash_hooks hooks = {usp_crash_take_signals, usp_crash_sigaction,
                                             usp_crash_prepare_thread};
    return &hooks;
}
