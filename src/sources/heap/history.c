/* Keeps the largest stacks of each moment, and groups them by call site once they have names. */
#include "sources/heap/history.h"

#include <time.h>

#include "profile/short_name.h"

enum {
    MOST_MOMENTS = 256,
    SMALLEST_SHARE = 2000, /* a stack with less of its process's heap goes with the rest */
    MOST_SITES = 8,
    REST = 200, /* times as long as a look took */
};

#define FIRST_STEP_NS (10 * NS_PER_MS)
#define OTHER_SITES   UINT32_MAX

struct level {
    const struct heap_process *process;
    uint32_t site;
    int64_t bytes;
};

struct moment {
    uint64_t time_ns;
    GArray *levels;
};

static struct moment *moment_new(uint64_t time_ns)
{
    struct moment *moment = g_new(struct moment, 1);
    *moment = (struct moment){time_ns, g_array_new(false, false, sizeof(struct level))};
    return moment;
}

static void moment_free(void *moment)
{
    g_array_unref(((struct moment *)moment)->levels);
    g_free(moment);
}

struct history history_new(uint64_t start_ns)
{
    struct history history = {start_ns, FIRST_STEP_NS, start_ns + FIRST_STEP_NS,
                              g_ptr_array_new_with_free_func(moment_free)};
    g_ptr_array_add(history.moments, moment_new(start_ns));
    return history;
}

void history_clear(struct history *history)
{
    g_clear_pointer(&history->moments, g_ptr_array_unref);
}

/* Frees `by_site`. */
static void add_levels(struct moment *moment, const struct heap_process *process, GArray *by_site)
{
    const int64_t *bytes = (const int64_t *)by_site->data;
    uint64_t rest = 0;
    for (uint32_t site = 0; site < by_site->len; site++)
        rest += bytes[site];
    int64_t least = MAX((int64_t)rest / SMALLEST_SHARE, 1);
    for (uint32_t site = 0; site < by_site->len; site++) {
        if (bytes[site] >= least) {
            g_array_append_val(moment->levels, ((struct level){process, site, bytes[site]}));
            rest -= bytes[site];
        }
    }
    if ((int64_t)rest > 0)
        g_array_append_val(moment->levels, ((struct level){process, OTHER_SITES, rest}));
    g_array_unref(by_site);
}

static uint64_t own_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return timespec_ns(used);
}

void history_look(struct history *history, const GPtrArray *running)
{
    uint64_t now = monotonic_ns();
    if (now < history->due_ns)
        return;
    uint64_t used_ns = own_cpu_ns();
    struct moment *moment = moment_new(now);
    for (size_t i = 0; i < running->len; i++)
        add_levels(moment, running->pdata[i], heap_process_levels(running->pdata[i]));
    g_ptr_array_add(history->moments, moment);
    if (history->moments->len == MOST_MOMENTS) {
        for (size_t i = 1; i < history->moments->len; i++)
            g_ptr_array_remove_index(history->moments, i);
        history->step_ns = (now - history->start_ns) / history->moments->len;
    }
    history->due_ns = now + MAX(history->step_ns, REST * (own_cpu_ns() - used_ns));
}

static GArray *levels_in(const struct heap_process *process, enum heap_measure measure)
{
    GArray *levels = g_array_new(false, false, sizeof(int64_t));
    for (size_t i = 0; i < process->sites->len; i++)
        g_array_append_val(
            levels, g_array_index(process->sites, struct heap_site, i).values[measure].weight);
    return levels;
}

static const struct heap_process *largest_process(const GPtrArray *processes)
{
    const struct heap_process *largest = NULL;
    uint64_t most = 0;
    for (size_t i = 0; i < processes->len; i++) {
        const struct heap_process *process = processes->pdata[i];
        uint64_t peak = 0;
        for (size_t j = 0; j < process->sites->len; j++)
            peak +=
                g_array_index(process->sites, struct heap_site, j).values[HEAP_PEAK_SPACE].weight;
        if (peak > most) {
            most = peak;
            largest = process;
        }
    }
    return largest;
}

/* A peak may fall between two looks. The other processes are taken as they were at the first. */
static struct moment *peak_after(const struct moment *before, const struct heap_process *process,
                                 uint64_t time_ns)
{
    struct moment *peak = moment_new(time_ns);
    for (size_t i = 0; i < before->levels->len; i++)
        if (g_array_index(before->levels, struct level, i).process != process)
            g_array_append_val(peak->levels, g_array_index(before->levels, struct level, i));
    add_levels(peak, process, levels_in(process, HEAP_PEAK_SPACE));
    return peak;
}

struct namer {
    const uint32_t *named;
    struct site_finder *finder;
    struct profile *profile;
    GHashTable *names; /* strings, by stack */
};

/* A string, which is 0 for the rest. */
static uint32_t name_of(struct namer *namer, const struct level *level)
{
    const struct heap_site *site =
        level->site == OTHER_SITES
            ? NULL
            : &g_array_index(level->process->sites, struct heap_site, level->site);
    if (!site || !site->has_stack)
        return 0;
    struct profile *profile = namer->profile;
    void *key = GUINT_TO_POINTER(site->stack), *name = g_hash_table_lookup(namer->names, key);
    struct shared_stack stack = stack_set_get(&profile->stacks, namer->named[site->stack]);
    if (!name && stack.depth) {
        uint32_t frame = stack_at_level(stack, site_level(namer->finder, stack));
        g_autofree char *text =
            short_name(profile_string(profile, profile_frame(profile, frame)->function));
        name = GUINT_TO_POINTER(profile_intern(profile, text));
        g_hash_table_insert(namer->names, key, name);
    }
    return GPOINTER_TO_UINT(name);
}

struct band {
    uint32_t name;
    uint64_t now, highest;
};

static int highest_first(const void *left, const void *right)
{
    const struct band *a = *(struct band *const *)left, *b = *(struct band *const *)right;
    return a->highest != b->highest ? (a->highest < b->highest ? 1 : -1)
           : a->name < b->name      ? -1
                                    : 1;
}

/* Leaves the moment's bytes in the `now` of each band. */
static void sum_bands(struct namer *namer, const struct moment *moment, GHashTable *by_name,
                      GPtrArray *bands)
{
    for (size_t i = 0; i < bands->len; i++)
        ((struct band *)bands->pdata[i])->now = 0;
    for (size_t i = 0; i < moment->levels->len; i++) {
        const struct level *level = &g_array_index(moment->levels, struct level, i);
        uint32_t name = name_of(namer, level);
        struct band *band = g_hash_table_lookup(by_name, GUINT_TO_POINTER(name));
        if (!band) {
            band = g_memdup2(&(struct band){.name = name}, sizeof *band);
            g_hash_table_insert(by_name, GUINT_TO_POINTER(name), band);
            g_ptr_array_add(bands, band);
        }
        band->now += level->bytes;
        band->highest = name ? MAX(band->highest, band->now) : 0;
    }
}

static void write_moments(struct namer *namer, const GPtrArray *moments, uint64_t start_ns)
{
    g_autoptr(GHashTable) by_name = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) bands = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < moments->len; i++)
        sum_bands(namer, moments->pdata[i], by_name, bands);
    g_ptr_array_sort(bands, highest_first);
    for (size_t i = 0; i < moments->len; i++) {
        const struct moment *moment = moments->pdata[i];
        sum_bands(namer, moment, by_name, bands);
        struct profile_level rest = {.time_ns = moment->time_ns - start_ns};
        for (size_t rank = 0; rank < bands->len; rank++) {
            const struct band *band = bands->pdata[rank];
            if (rank >= MOST_SITES || !band->name)
                rest.bytes += band->now;
            else if (band->now)
                g_array_append_val(namer->profile->levels,
                                   ((struct profile_level){rest.time_ns, band->now, band->name}));
        }
        g_array_append_val(namer->profile->levels, rest);
    }
}

void history_write(const struct history *history, const GPtrArray *processes, uint64_t end_ns,
                   const uint32_t *named, struct site_finder *finder, struct profile *profile)
{
    g_autoptr(GPtrArray) added = g_ptr_array_new_with_free_func(moment_free);
    g_autoptr(GPtrArray) moments = g_ptr_array_new();
    g_ptr_array_extend(moments, history->moments, NULL, NULL);
    uint64_t last_ns = ((const struct moment *)moments->pdata[moments->len - 1])->time_ns;
    struct moment *end = moment_new(MAX(end_ns, last_ns) + 1);
    g_ptr_array_add(added, end);

    for (size_t i = 0; i < processes->len; i++) {
        const struct heap_process *process = processes->pdata[i];
        if (!process->has_ended)
            add_levels(end, process, levels_in(process, HEAP_INUSE_SPACE));
    }

    const struct heap_process *largest = largest_process(processes);
    if (largest) {
        uint64_t peak_ns = CLAMP(largest->peak_ns, history->start_ns + 1, end->time_ns - 1);
        size_t after = moments->len;
        while (((const struct moment *)moments->pdata[after - 1])->time_ns >= peak_ns)
            after--;
        g_ptr_array_add(added, peak_after(moments->pdata[after - 1], largest, peak_ns));
        g_ptr_array_insert(moments, (int)after, added->pdata[1]);
    }
    g_ptr_array_add(moments, end);
    g_autoptr(GHashTable) names = g_hash_table_new(NULL, NULL);
    write_moments(&(struct namer){named, finder, profile, names}, moments, history->start_ns);
}
