/* Root directories of processes, and reading with the rights of the user who ran sudo. */
#include "profile/source_files.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/binary.h"

enum { MAX_SOURCE_SIZE = 64 << 20, MAX_GROUPS = 1024 };

struct root {
    int directory;
    int namespace; /* held open, or its mounts would go with its last process */
    struct stat directory_status, namespace_status;
};

struct source_roots {
    GArray *roots;         /* struct root; ours is the first */
    GHashTable *by_origin; /* indexes of them */
};

static void close_root(void *data)
{
    const struct root *root = data;
    if (root->directory >= 0)
        close(root->directory);
    if (root->namespace >= 0)
        close(root->namespace);
}

static bool open_root(pid_t tid, struct root *root)
{
    g_autofree char *directory = g_strdup_printf("/proc/%d/root", tid);
    g_autofree char *namespace = g_strdup_printf("/proc/%d/ns/mnt", tid);
    *root = (struct root){.directory = open(directory, O_PATH | O_CLOEXEC),
                          .namespace = open(namespace, O_RDONLY | O_CLOEXEC)};
    return fstat(root->directory, &root->directory_status) == 0 &&
           fstat(root->namespace, &root->namespace_status) == 0;
}

static bool is_same_root(const struct root *a, const struct root *b)
{
    return a->namespace_status.st_ino == b->namespace_status.st_ino &&
           a->directory_status.st_dev == b->directory_status.st_dev &&
           a->directory_status.st_ino == b->directory_status.st_ino;
}

struct source_roots *source_roots_new(void)
{
    struct source_roots *roots = g_new(struct source_roots, 1);
    roots->roots = g_array_new(false, false, sizeof(struct root));
    roots->by_origin = g_hash_table_new(NULL, NULL);
    g_array_set_clear_func(roots->roots, close_root);
    struct root ours;
    open_root(getpid(), &ours);
    g_array_append_val(roots->roots, ours);
    return roots;
}

void source_roots_free(struct source_roots *roots)
{
    g_array_unref(roots->roots);
    g_hash_table_unref(roots->by_origin);
    g_free(roots);
}

void source_roots_add(struct source_roots *roots, uint32_t origin, pid_t tid)
{
    if (!roots)
        return;
    struct root root;
    if (!open_root(tid, &root)) {
        close_root(&root);
        return;
    }
    size_t i = 0;
    while (i < roots->roots->len &&
           !is_same_root(&root, &g_array_index(roots->roots, struct root, i)))
        i++;
    if (i == roots->roots->len)
        g_array_append_val(roots->roots, root);
    else
        close_root(&root);
    g_hash_table_insert(roots->by_origin, GUINT_TO_POINTER(origin), GSIZE_TO_POINTER(i));
}

int source_roots_find(const struct source_roots *roots, uint32_t origin)
{
    void *index;
    if (!g_hash_table_lookup_extended(roots->by_origin, GUINT_TO_POINTER(origin), NULL, &index))
        return ROOT_UNKNOWN;
    return index ? g_array_index(roots->roots, struct root, GPOINTER_TO_SIZE(index)).directory
                 : ROOT_OURS;
}

/* The raw setgroups() and the file-system ids affect only this thread. */
static int open_as(uid_t user, gid_t group, int root, const char *path, struct stat *status)
{
    gid_t ours[MAX_GROUPS], theirs[MAX_GROUPS];
    int our_count = getgroups(MAX_GROUPS, ours), their_count = MAX_GROUPS;
    const struct passwd *account = getpwuid(user);
    if (!account || getgrouplist(account->pw_name, group, theirs, &their_count) < 0)
        their_count = 0;
    if (our_count < 0 || syscall(SYS_setgroups, their_count, theirs) != 0)
        return -1;
    gid_t our_group = setfsgid(group);
    uid_t our_user = setfsuid(user);
    /* These calls report no failure. An invalid id makes them return the current one. */
    bool switched = (uid_t)setfsuid(-1) == user && (gid_t)setfsgid(-1) == group;
    int fd = switched ? open_regular_file(root, path, status) : -1;
    setfsuid(our_user);
    setfsgid(our_group);
    syscall(SYS_setgroups, our_count, ours);
    return fd;
}

char *source_file_read(int root, const char *path, struct stat *status)
{
    const char *user = getenv("SUDO_UID"), *group = getenv("SUDO_GID");
    bool is_root = geteuid() == 0;
    int fd = is_root && user && group
                 ? open_as(strtoul(user, NULL, 10), strtoul(group, NULL, 10), root, path, status)
                 : open_regular_file(root, path, status);
    if (fd < 0)
        return NULL;
    char *text = NULL;
    if (status->st_size <= MAX_SOURCE_SIZE && (!is_root || status->st_mode & S_IROTH)) {
        text = g_malloc0(status->st_size + 1);
        if (!status->st_size || read(fd, text, status->st_size) != status->st_size)
            g_clear_pointer(&text, g_free);
    }
    close(fd);
    return text;
}
