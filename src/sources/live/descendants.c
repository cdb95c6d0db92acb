/* Follows each process's parents upwards, since not every kernel lists a process's children. */
#include "sources/live/descendants.h"

#include <unistd.h>

#include "target/procfs.h"

/* Ids that are reused while we read could make a loop. */
enum { MOST_GENERATIONS = 4096 };

struct relative {
    pid_t pid;
    int generation;
};

bool pids_contain(const GArray *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->len; i++)
        if (g_array_index(pids, pid_t, i) == pid)
            return true;
    return false;
}

/* 0 if it has none, or has gone. `parents` caches the results. */
static pid_t parent_of(GHashTable *parents, pid_t pid)
{
    void *known;
    if (g_hash_table_lookup_extended(parents, GINT_TO_POINTER(pid), NULL, &known))
        return GPOINTER_TO_INT(known);
    g_autofree char *status = procfs_read(pid, "status");
    pid_t parent = (pid_t)procfs_number(status, "\nPPid:", 0);
    g_hash_table_insert(parents, GINT_TO_POINTER(pid), GINT_TO_POINTER(parent));
    return parent;
}

/* How far below its outermost root it is, or -1 if it is below none. */
static int generation_of(GHashTable *parents, const GArray *roots, pid_t pid)
{
    int generation = -1;
    for (int steps = 0; pid && steps < MOST_GENERATIONS; steps++, pid = parent_of(parents, pid))
        if (pids_contain(roots, pid))
            generation = steps;
    return generation;
}

static int oldest_first(const void *a, const void *b)
{
    return ((const struct relative *)a)->generation - ((const struct relative *)b)->generation;
}

GArray *descendants_of(const GArray *roots, bool with_children)
{
    g_autoptr(GHashTable) parents = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) candidates = g_array_copy((GArray *)roots);
    g_autoptr(GArray) all = with_children ? procfs_tasks(0) : NULL;
    for (size_t i = 0; all && i < all->len; i++) {
        pid_t pid = g_array_index(all, pid_t, i);
        if (pid != getpid() && !pids_contain(roots, pid))
            g_array_append_val(candidates, pid);
    }
    g_autoptr(GArray) relatives = g_array_new(false, false, sizeof(struct relative));
    for (size_t i = 0; i < candidates->len; i++) {
        struct relative relative = {.pid = g_array_index(candidates, pid_t, i)};
        if ((relative.generation = generation_of(parents, roots, relative.pid)) >= 0)
            g_array_append_val(relatives, relative);
    }
    g_array_sort(relatives, oldest_first);
    GArray *pids = g_array_new(false, false, sizeof(pid_t));
    for (size_t i = 0; i < relatives->len; i++)
        g_array_append_val(pids, g_array_index(relatives, struct relative, i).pid);
    return pids;
}
