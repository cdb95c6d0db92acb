/* Drives libdebuginfod. It brings in libcurl and a TLS stack, which take milliseconds to load, so
 * it is loaded only when there is a server to ask, and then stays. */
#include "symbols/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "image/build_id.h"
#include "symbols/cache/folder.h"

#define FIND(library, function) ((__typeof__(function) *)dlsym(library, #function))

enum { PATIENCE_S = 3, REMEMBER_SILENCE_S = 600 };

struct request {
    void *library;
    struct download_watch *watch;
    int64_t heard_ms; /* when it began, or last received a byte */
    long received;
    bool is_abandoned;
};

/* The client's callback has no argument of ours. */
static _Thread_local struct request *current;

/* The client asks all servers at once, so one that is dead must not cost us the others. */
static atomic_bool has_been_answered;
static _Atomic time_t silent_at;

static const char *setting(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

bool usp_debuginfod_has_servers(void)
{
    return setting(DEBUGINFOD_URLS_ENV_VAR);
}

/* Where the client keeps a file, as debuginfod-client-config(7) has it. */
static char *download_path(struct bytes id)
{
    char hex[BUILD_ID_TEXT_SIZE], *path = NULL;
    const char *base = setting(DEBUGINFOD_CACHE_PATH_ENV_VAR), *below = "", *home = setting("HOME");
    if (!base && home && asprintf(&path, "%s/.debuginfod_client_cache", home) > 0) {
        if (access(path, F_OK) == 0)
            base = home, below = "/.debuginfod_client_cache";
        free(path);
    }
    if (!base && (base = setting("XDG_CACHE_HOME")))
        below = "/debuginfod_client";
    if (!base)
        base = home ? home : "", below = "/.cache/debuginfod_client";
    usp_build_id_format(id, hex);
    return asprintf(&path, "%s%s/%s/debuginfo", base, below, hex) < 0 ? NULL : path;
}

char *usp_debuginfod_downloaded(struct bytes id)
{
    struct stat status;
    char *path = usp_debuginfod_has_servers() ? download_path(id) : NULL;
    if (path && stat(path, &status) == 0 && status.st_size)
        return path;
    free(path);
    return NULL;
}

/* With an empty file, the client notes that no server has this one. Older ones do so even when we
 * abandon the request. */
static void forget_miss(struct bytes id)
{
    struct stat status;
    char *path = download_path(id);
    if (path && stat(path, &status) == 0 && !status.st_size)
        unlink(path);
    free(path);
}

/* An empty file, whose time says when this list of servers was silent. */
static char *silence_path(void)
{
    const char *urls = setting(DEBUGINFOD_URLS_ENV_VAR);
    char *folder = urls ? usp_cache_folder() : NULL, *path = NULL;
    if (folder &&
        asprintf(&path, "%s/silent-%08x", folder, libdeflate_crc32(0, urls, strlen(urls))) < 0)
        path = NULL;
    free(folder);
    return path;
}

static bool is_recent(time_t moment)
{
    return llabs(time(NULL) - moment) < REMEMBER_SILENCE_S;
}

static bool were_silent(void)
{
    struct stat status;
    char *path = silence_path();
    bool silent =
        path ? stat(path, &status) == 0 && is_recent(status.st_mtime) : is_recent(silent_at);
    free(path);
    return silent;
}

static void remember_silence(bool silent)
{
    silent_at = silent ? time(NULL) : 0;
    char *path = silence_path();
    if (path)
        unlink(path);
    int fd = path && silent ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (fd >= 0)
        close(fd);
    free(path);
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool is_out_of_patience(int64_t silent_ms)
{
    const char *timeout = setting(DEBUGINFOD_TIMEOUT_ENV_VAR);
    long seconds = timeout ? strtol(timeout, NULL, 10) : PATIENCE_S;
    return seconds > 0 && silent_ms / 1000 >= seconds;
}

/* Called at least once a second. Until there is a URL, `received` counts other things. */
static int on_progress(debuginfod_client *client, long received, long total)
{
    (void)total;
    struct request *request = current;
    if (FIND(request->library, debuginfod_get_url)(client) && received > request->received) {
        request->watch->bytes += received - request->received;
        request->received = received;
        request->heard_ms = now_ms();
    }
    request->is_abandoned |=
        request->watch->cancelled || is_out_of_patience(now_ms() - request->heard_ms);
    return request->is_abandoned;
}

static char *ask(struct request *request, struct bytes id)
{
    void *library = request->library;
    debuginfod_client *client = FIND(library, debuginfod_begin)();
    if (!client)
        return NULL;
    char *path = NULL;
    current = request;
    request->heard_ms = now_ms();
    FIND(library, debuginfod_set_progressfn)(client, on_progress);
    int fd = FIND(library, debuginfod_find_debuginfo)(client, id.data, (int)id.size, &path);
    if (fd >= 0)
        close(fd);
    FIND(library, debuginfod_end)(client);
    current = NULL;
    return path;
}

char *usp_debuginfod_fetch(struct bytes id, struct download_watch *watch)
{
    char *path = usp_debuginfod_downloaded(id);
    if (path || !usp_debuginfod_has_servers() || watch->cancelled)
        return path;
    if (!setting(DEBUGINFOD_TIMEOUT_ENV_VAR) && were_silent()) {
        watch->gave_up = true;
        return NULL;
    }
    struct request request = {dlopen(DEBUGINFOD_SONAME, RTLD_LAZY | RTLD_NODELETE), watch, 0, 0, 0};
    if (!request.library)
        return NULL;
    path = ask(&request, id);
    dlclose(request.library);
    if (path) {
        has_been_answered = watch->fetched = true;
        remember_silence(false);
    } else if (request.is_abandoned) {
        forget_miss(id);
    }
    if (!path && !watch->cancelled && is_out_of_patience(now_ms() - request.heard_ms)) {
        watch->gave_up = true;
        if (!has_been_answered)
            remember_silence(true);
    }
    return path;
}
