/* Ids are given out in order, so new tasks are found by trying those given out since the last
 * update. A listing of /proc, now and then, finds any that this misses.
 */
#include "sources/ptrace/family.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/clock.h"
#include "target/procfs.h"
#include "target/threads/tracee.h"

#define LISTING_NS (250 * NS_PER_MS)

enum { MOST_IDS_TRIED = 1024 };

struct member {
    pid_t pid;
    int64_t own_ns, children_ns;
    bool has_member_as_parent;
};

struct family {
    pid_t root, last_reaper;
    bool adopts;
    family_found_fn *found;
    void *context;

    GPtrArray *members;    /* parents before their children */
    GHashTable *by_pid;    /* the same */
    GHashTable *parents;   /* pid -> its parent's, for the other processes at the last listing */
    GHashTable *outsiders; /* members' children at the start, that are none themselves */
    int64_t
        departed_ns; /* of members whose time passed to no other, less all time before the start */

    int loadavg;
    pid_t last_tried, last_listed;
    uint64_t listing_ns;
};

static struct member *find_member(const struct family *family, pid_t pid)
{
    return g_hash_table_lookup(family->by_pid, GINT_TO_POINTER(pid));
}

static struct member *add_member(struct family *family, pid_t pid, pid_t parent)
{
    struct member *member = g_new(struct member, 1);
    *member = (struct member){.pid = pid, .has_member_as_parent = find_member(family, parent)};
    g_ptr_array_add(family->members, member);
    g_hash_table_insert(family->by_pid, GINT_TO_POINTER(pid), member);
    return member;
}

/* False if it is gone. */
static bool read_account(struct family *family, struct member *member)
{
    /* The process's own file would add up its threads' figures, which the clock does faster. */
    g_autofree char *name = g_strdup_printf("task/%d/stat", member->pid);
    g_autofree char *text = procfs_read(member->pid, name);
    const char *after_name = text ? strrchr(text, ')') : NULL;
    pid_t parent;
    int64_t user, system;
    clockid_t clock;
    struct timespec own;
    if (!after_name ||
        sscanf(after_name,
               ") %*c %d %*d %*d %*d %*d %*u %*u %*u %*u %*u %*u %*u %" SCNd64 " %" SCNd64, &parent,
               &user, &system) != 3 ||
        clock_getcpuclockid(member->pid, &clock) != 0 || clock_gettime(clock, &own) != 0)
        return false;
    int64_t children_ns = (user + system) * ((int64_t)NS_PER_SECOND / sysconf(_SC_CLK_TCK));
    if (children_ns > member->children_ns)
        family->last_reaper = member->pid;
    member->own_ns = (int64_t)timespec_ns(own);
    member->children_ns = children_ns;
    /* One that is being reaped has no parent. */
    if (parent)
        member->has_member_as_parent = find_member(family, parent);
    return true;
}

static bool is_heir(const struct family *family, pid_t parent)
{
    return find_member(family, parent) || (family->adopts && parent == getpid());
}

/* False if there is no such task. */
static bool try_id(struct family *family, pid_t tid)
{
    struct thread_status status;
    if (!tracee_status(tid, &status))
        return false;
    if (!find_member(family, status.pid) && is_heir(family, status.parent) &&
        !g_hash_table_contains(family->outsiders, GINT_TO_POINTER(status.pid)))
        add_member(family, status.pid, status.parent);
    if (find_member(family, status.pid))
        family->found(family->context, tid);
    return true;
}

static void list_processes(struct family *family, bool is_first)
{
    GHashTable *parents = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) pids = procfs_tasks(0);
    for (size_t i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        void *key = GINT_TO_POINTER(pid), *parent = NULL;
        struct thread_status status;
        if (find_member(family, pid))
            continue;
        if (!g_hash_table_lookup_extended(family->parents, key, NULL, &parent) &&
            tracee_status(pid, &status))
            parent = GINT_TO_POINTER(status.parent);
        g_hash_table_insert(parents, key, parent);
        if (is_heir(family, GPOINTER_TO_INT(parent)) && is_first)
            g_hash_table_add(family->outsiders, key);
        else if (is_heir(family, GPOINTER_TO_INT(parent)))
            try_id(family, pid);
    }
    g_hash_table_unref(family->parents);
    family->parents = parents;
}

static void list_threads(struct family *family)
{
    for (size_t i = 0; i < family->members->len; i++) {
        g_autoptr(GArray) tids = procfs_tasks(((struct member *)family->members->pdata[i])->pid);
        for (size_t j = 0; j < tids->len; j++)
            family->found(family->context, g_array_index(tids, pid_t, j));
    }
}

/* 0 if the kernel does not say. */
static pid_t last_id(const struct family *family)
{
    char text[128] = "";
    const char *field =
        pread(family->loadavg, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    return field ? atoi(field) : 0;
}

void family_update(struct family *family, uint64_t now_ns)
{
    pid_t first = family->last_tried + 1, last = last_id(family);
    bool can_try = last && last + 1 >= first && last - first < MOST_IDS_TRIED;
    family->last_tried = last;
    /* A task has its id a moment before it shows, so the newest gets a second try. */
    for (pid_t id = first; can_try && id <= last; id++)
        if (!try_id(family, id) && id == last && id > first)
            family->last_tried--;
    if (can_try && (now_ns - family->listing_ns < LISTING_NS || first - 1 == family->last_listed))
        return;
    list_processes(family, false);
    list_threads(family);
    family->listing_ns = now_ns;
    family->last_listed = first - 1 == last ? last : 0;
}

struct family *family_new(const GArray *pids, bool is_our_child, family_found_fn *found,
                          void *context)
{
    pid_t root = g_array_index(pids, pid_t, 0);
    struct family *family = g_new(struct family, 1);
    *family = (struct family){.root = root,
                              .last_reaper = root,
                              .adopts = is_our_child && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0,
                              .found = found,
                              .context = context,
                              .members = g_ptr_array_new_with_free_func(g_free),
                              .by_pid = g_hash_table_new(NULL, NULL),
                              .parents = g_hash_table_new(NULL, NULL),
                              .outsiders = g_hash_table_new(NULL, NULL),
                              .loadavg = open("/proc/loadavg", O_RDONLY | O_CLOEXEC),
                              .listing_ns = monotonic_ns()};
    for (size_t i = 0; i < pids->len; i++)
        add_member(family, g_array_index(pids, pid_t, i), 0);
    list_processes(family, true);
    family->last_tried = last_id(family);
    for (size_t i = 0; i < pids->len; i++) {
        struct member *member = family->members->pdata[i];
        read_account(family, member);
        family->departed_ns -= member->own_ns + member->children_ns;
    }
    family->last_reaper = root;
    list_threads(family);
    return family;
}

static void *reap(void *pid)
{
    waitpid(GPOINTER_TO_INT(pid), NULL, 0);
    return NULL;
}

/* We may go on to wait for the root, and that for an orphan to be gone. */
static void keep_reaping_orphans(struct family *family)
{
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    for (size_t i = 0; i < family->members->len; i++) {
        pid_t pid = ((struct member *)family->members->pdata[i])->pid;
        struct thread_status status;
        GThread *reaper =
            pid != family->root && tracee_status(pid, &status) && status.parent == getpid()
                ? g_thread_try_new("reaper", reap, GINT_TO_POINTER(pid), NULL)
                : NULL;
        g_clear_pointer(&reaper, g_thread_unref);
    }
}

void family_free(struct family *family)
{
    if (family->adopts)
        keep_reaping_orphans(family);
    g_ptr_array_unref(family->members);
    g_hash_table_unref(family->by_pid);
    g_hash_table_unref(family->parents);
    g_hash_table_unref(family->outsiders);
    if (family->loadavg >= 0)
        close(family->loadavg);
    g_free(family);
}

void family_before_reap(struct family *family, pid_t pid)
{
    try_id(family, pid);
    if (find_member(family, pid))
        read_account(family, find_member(family, pid));
}

/* A parent is read before its child, so time that passes between them is never counted twice. */
static int64_t add_up(struct family *family)
{
    int64_t living_ns = 0;
    for (size_t i = 0; i < family->members->len;) {
        struct member *member = family->members->pdata[i];
        if (read_account(family, member)) {
            living_ns += member->own_ns + member->children_ns;
            i++;
            continue;
        }
        if (!member->has_member_as_parent)
            family->departed_ns += member->own_ns + member->children_ns;
        g_hash_table_remove(family->by_pid, GINT_TO_POINTER(member->pid));
        g_ptr_array_remove_index(family->members, i);
    }
    return living_ns + family->departed_ns;
}

static gboolean is_gone(void *pid, G_GNUC_UNUSED void *value, G_GNUC_UNUSED void *context)
{
    struct thread_status status;
    return !tracee_status(GPOINTER_TO_INT(pid), &status) || status.state == 'X';
}

struct family_usage family_usage(struct family *family)
{
    struct family_usage usage = {.cpu_ns = add_up(family)};
    while (g_hash_table_foreach_remove(family->outsiders, is_gone, NULL))
        usage = (struct family_usage){.cpu_ns = add_up(family), .has_jumped = true};
    usage.last_reaper = family->last_reaper;
    return usage;
}
