/* Histograms and slowest calls, as text. */
#include "profile/views/latency.h"

#include <inttypes.h>

#include "profile/formats/table.h"
#include "profile/paths.h"
#include "profile/text.h"

enum { BUCKETS = 64, BAR_COLUMNS = 40, SHOWN_FRAMES = 12 };

/* Calls with one list of functions, or a single slow call. */
struct calls {
    char *stack;
    const struct profile_sample *sample; /* the first */
    uint64_t count, total_ns, buckets[BUCKETS];
};

static unsigned bucket_of(uint64_t duration_ns)
{
    return g_bit_storage(duration_ns) - 1;
}

static struct short_text duration(uint64_t ns)
{
    return text_of_quantity("nanoseconds", (double)ns);
}

const char *latency_bucket_name(uint64_t duration_ns)
{
    static char names[BUCKETS][2 * sizeof(struct short_text)];
    unsigned bucket = bucket_of(duration_ns);
    uint64_t least_ns = UINT64_C(1) << bucket;
    if (!*names[bucket])
        g_snprintf(names[bucket], sizeof *names, "%s to %s", duration(least_ns).text,
                   duration(2 * least_ns).text);
    return names[bucket];
}

/* The callee comes first. */
static char *describe_stack(const struct profile *profile, const struct profile_sample *sample,
                            size_t most)
{
    GString *text = g_string_new(NULL);
    struct profile_stack stack = profile_stack(profile, sample->stack);
    for (size_t i = 0; i < MIN(stack.depth, most); i++)
        table_append_function(profile, profile_frame(profile, stack.frames[i]),
                              g_string_append(text, i ? " < " : ""));
    if (stack.depth > most)
        g_string_append_printf(text, " < %zu more", stack.depth - most);
    if (sample->cut_reason)
        g_string_append(text, " < " TRUNCATED_NAME);
    return g_string_free(text, false);
}

static void add(struct calls *calls, uint64_t count, uint64_t total_ns)
{
    calls->count += count;
    calls->total_ns += total_ns;
    calls->buckets[bucket_of(total_ns / count)] += count;
}

static void append_calls(const struct calls *calls, GString *out)
{
    g_string_append_printf(out, "%" PRIu64 " call%s, %s in all, %s each\n", calls->count,
                           calls->count == 1 ? "" : "s", duration(calls->total_ns).text,
                           duration(calls->total_ns / calls->count).text);
    size_t first = BUCKETS, end = 0;
    uint64_t most = 0;
    for (size_t i = 0; i < BUCKETS; i++) {
        first = calls->buckets[i] ? MIN(first, i) : first;
        end = calls->buckets[i] ? i + 1 : end;
        most = MAX(most, calls->buckets[i]);
    }
    for (size_t i = first; i < end; i++) {
        g_string_append_printf(out, "%22s %10" PRIu64, latency_bucket_name(UINT64_C(1) << i),
                               calls->buckets[i]);
        size_t columns = (size_t)((double)calls->buckets[i] * BAR_COLUMNS / (double)most + 0.5);
        g_autofree char *bar = g_strnfill(columns, '#');
        g_string_append_printf(out, "%s%s\n", columns ? " " : "", bar);
    }
}

static int by_time(const void *left, const void *right)
{
    const struct calls *a = *(struct calls *const *)left, *b = *(struct calls *const *)right;
    return (a->total_ns < b->total_ns) - (a->total_ns > b->total_ns);
}

static void free_calls(void *calls)
{
    g_free(((struct calls *)calls)->stack);
    g_free(calls);
}

static struct calls *new_calls(GPtrArray *list, const struct profile_sample *sample)
{
    struct calls *calls = g_new0(struct calls, 1);
    calls->sample = sample;
    g_ptr_array_add(list, calls);
    return calls;
}

static void append_stacks(const struct profile *profile, GPtrArray *stacks, size_t rows,
                          GString *out)
{
    g_ptr_array_sort(stacks, by_time);
    size_t shown = rows ? MIN(rows, stacks->len) : stacks->len;
    for (size_t i = 0; i < shown; i++) {
        const struct calls *calls = stacks->pdata[i];
        g_autofree char *text =
            describe_stack(profile, calls->sample, rows ? SHOWN_FRAMES : SIZE_MAX);
        g_string_append_printf(out, "\n%s\n  ", text);
        append_calls(calls, out);
    }
    table_append_left_out(stacks->len - shown, out);
}

static void append_slowest(const struct profile *profile, GPtrArray *slowest, size_t rows,
                           GString *out)
{
    g_ptr_array_sort(slowest, by_time);
    g_string_append(out, slowest->len ? "\nThe slowest calls:\n" : "");
    for (size_t i = 0; i < slowest->len; i++) {
        const struct calls *call = slowest->pdata[i];
        const struct profile_origin *origin = profile_origin(profile, call->sample->origin);
        g_autofree char *text =
            describe_stack(profile, call->sample, rows ? SHOWN_FRAMES : SIZE_MAX);
        g_string_append_printf(out, "%9s  ", duration(call->total_ns).text);
        text_append_printable(out, profile_string(profile, origin->process));
        g_string_append_printf(out, " (%u): %s\n", origin->tid, text);
    }
}

static void append_measure(const struct profile *profile, size_t counted, size_t timed, size_t rows,
                           GString *out)
{
    g_autoptr(GPtrArray) stacks = g_ptr_array_new_with_free_func(free_calls);
    g_autoptr(GPtrArray) slowest = g_ptr_array_new_with_free_func(free_calls);
    g_autoptr(GHashTable) by_text = g_hash_table_new(g_str_hash, g_str_equal);
    struct calls all = {0};
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        const struct profile_value *values = profile_values(profile, sample);
        uint64_t count = values[counted].weight, total_ns = values[timed].weight;
        if (!count || !total_ns)
            continue;
        g_autofree char *text = describe_stack(profile, sample, SIZE_MAX);
        struct calls *calls = g_hash_table_lookup(by_text, text);
        if (!calls) {
            calls = new_calls(stacks, sample);
            calls->stack = g_steal_pointer(&text);
            g_hash_table_insert(by_text, calls->stack, calls);
        }
        add(calls, count, total_ns);
        add(&all, count, total_ns);
        if (profile_label(profile, profile_origin(profile, sample->origin)->labels, SLOWEST_LABEL))
            add(new_calls(slowest, sample), 1, total_ns / count);
    }
    if (!all.count)
        return;
    text_append_printable(g_string_append_c(out, '\n'), profile_measure(profile, counted).name);
    append_calls(&all, g_string_append(out, ": "));
    append_stacks(profile, stacks, rows, out);
    append_slowest(profile, slowest, rows, out);
}

void latency_append_tables(const struct profile *profile, size_t rows, GString *out)
{
    for (size_t timed = 0; !profile->comparison && timed < profile_measure_count(profile);
         timed++) {
        struct profile_measure measure = profile_measure(profile, timed);
        for (size_t counted = 0; g_str_has_prefix(measure.name, LATENCY_MEASURE) && counted < timed;
             counted++)
            if (g_str_equal(profile_measure(profile, counted).name, measure.event))
                append_measure(profile, counted, timed, rows, out);
    }
}
