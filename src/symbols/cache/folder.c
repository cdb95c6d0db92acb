/* The folder of cache files. */
#include "symbols/cache/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "symbols/buffer.h"

enum { DEFAULT_LIMIT_MB = 1024 };

/* Makes the folder and its parents, but only inside one that is ours or, like /tmp, anyone's. */
static bool make_folder(char *path, struct stat *status)
{
    if (stat(path, status) == 0)
        return true;
    char *slash = strrchr(path, '/');
    if (slash == path || !slash)
        return false;
    *slash = '\0';
    bool allowed =
        make_folder(path, status) && (status->st_uid == geteuid() || (status->st_mode & S_ISVTX));
    *slash = '/';
    if (allowed)
        mkdir(path, 0700);
    return stat(path, status) == 0;
}

char *usp_cache_folder(void)
{
    const char *base = secure_getenv("XDG_CACHE_HOME"), *below = "";
    if (!base || base[0] != '/') {
        base = secure_getenv("HOME");
        below = "/.cache";
    }
    char *path;
    if (!base || base[0] != '/' || asprintf(&path, "%s%s/unspool/symbols", base, below) < 0)
        return NULL;
    struct stat status;
    if (make_folder(path, &status) && status.st_uid == geteuid() && !(status.st_mode & 022))
        return path;
    free(path);
    return NULL;
}

uint64_t usp_cache_limit(void)
{
    const char *text = secure_getenv("UNSPOOL_SYMBOL_CACHE_MB");
    char *end = NULL;
    uint64_t megabytes = text ? strtoull(text, &end, 10) : 0;
    return (end == text || *end || megabytes > UINT32_MAX ? DEFAULT_LIMIT_MB : megabytes) << 20;
}

struct entry {
    struct timespec used;
    uint64_t size;
    char name[NAME_MAX + 1];
};

static int oldest_first(const void *left, const void *right)
{
    const struct timespec *a = &((const struct entry *)left)->used;
    const struct timespec *b = &((const struct entry *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? -1 : 1;
    return (a->tv_nsec > b->tv_nsec) - (a->tv_nsec < b->tv_nsec);
}

void usp_cache_trim(const char *file, uint64_t limit)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    DIR *folder = opendir(dirname(path));
    if (!folder)
        return;
    struct buffer list = {0};
    uint64_t total = 0;
    for (const struct dirent *found; (found = readdir(folder));) {
        struct stat status;
        if (fstatat(dirfd(folder), found->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        struct entry entry = {.used = status.st_mtim, .size = status.st_size};
        snprintf(entry.name, sizeof entry.name, "%s", found->d_name);
        buffer_append(&list, &entry, sizeof entry);
        total += entry.size;
    }
    struct entry *entries = list.data;
    size_t count = BUFFER_COUNT(list, *entries);
    if (count && total > limit)
        qsort(entries, count, sizeof *entries, oldest_first);
    for (size_t i = 0; i < count && total > limit; i++) {
        unlinkat(dirfd(folder), entries[i].name, 0);
        total -= entries[i].size;
    }
    buffer_free(&list);
    closedir(folder);
}
