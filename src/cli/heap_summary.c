/* Sums a heap profile by call site. */
#include "cli/heap_summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "cli/cli.h"
#include "profile/short_name.h"
#include "profile/text.h"
#include "sources/heap/heap.h"
#include "sources/heap/sites.h"

enum { SHOWN_SITES = 5, SHOWN_FRAMES = 3 };

struct site {
    struct site_key {
        uint32_t frames[SHOWN_FRAMES]; /* innermost first; 0 past the root */
        uint32_t is_mapped;
    } key;
    uint64_t bytes, objects;
};

static bool is_mapped(const struct profile *profile, struct shared_stack stack)
{
    const struct profile_frame *root = profile_frame(profile, stack_at_level(stack, 0));
    return g_str_equal(profile_string(profile, root->function), HEAP_MAPPED_FRAME);
}

static struct site_key key_of(const struct profile *profile, struct site_finder *finder,
                              uint32_t id)
{
    struct shared_stack stack = stack_set_get(&profile->stacks, id);
    if (!stack.depth)
        return (struct site_key){0};
    struct site_key key = {.is_mapped = is_mapped(profile, stack)};
    size_t level = site_level(finder, stack);
    for (size_t i = 0; i < SHOWN_FRAMES && i + key.is_mapped <= level; i++)
        key.frames[i] = stack_at_level(stack, level - i);
    return key;
}

static int largest_first(const void *left, const void *right)
{
    const struct site *a = left, *b = right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static GArray *sites_by(const struct profile *profile, struct site_finder *finder,
                        enum heap_measure measure)
{
    GArray *sites = g_array_new(false, false, sizeof(struct site));
    struct interner *keys = interner_new();
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        const struct profile_value *values = profile_values(profile, sample);
        if (!values[measure].count)
            continue;
        struct site_key key = key_of(profile, finder, sample->stack);
        uint32_t index = interner_add(keys, &key, sizeof key);
        if (index == sites->len)
            g_array_append_val(sites, ((struct site){.key = key}));
        g_array_index(sites, struct site, index).bytes += values[measure].weight;
        g_array_index(sites, struct site, index).objects += values[HEAP_INUSE_OBJECTS].weight;
    }
    interner_free(keys);
    g_array_sort(sites, largest_first);
    return sites;
}

static void append_site(GString *out, const struct profile *profile, const struct site *site)
{
    g_string_append_printf(out, "%12s", text_of_weight(profile, (double)site->bytes).text);
    /* Two standard deviations: sampling adds a variance of at most the period for each byte. */
    uint64_t period = profile_measure(profile, HEAP_INUSE_SPACE).period;
    if (period && !site->key.is_mapped)
        g_string_append_printf(out, " ±%3.0f%%",
                               ceil(200 * sqrt((double)period / (double)MAX(site->bytes, period))));
    else if (period)
        g_string_append(out, "      ");
    g_string_append(out, site->key.is_mapped ? "  " HEAP_MAPPED_FRAME " " : "  ");
    for (size_t i = 0; i < SHOWN_FRAMES && site->key.frames[i]; i++) {
        const struct profile_frame *frame = profile_frame(profile, site->key.frames[i]);
        g_autofree char *name = short_name(profile_string(profile, frame->function));
        text_append_printable(g_string_append(out, i ? " < " : ""), name);
        if (frame->line) {
            text_append_printable(g_string_append(out, " ("),
                                  text_basename(profile_string(profile, frame->file)));
            g_string_append_printf(out, ":%u)", frame->line);
        }
    }
    g_string_append_c(out, '\n');
}

static void say_measure(const struct profile *profile, struct site_finder *finder,
                        enum heap_measure measure, const char *heading)
{
    g_autoptr(GArray) sites = sites_by(profile, finder, measure);
    const struct site *site = (const struct site *)sites->data;
    uint64_t bytes[2] = {0}, blocks = 0;
    for (size_t i = 0; i < sites->len; i++) {
        bytes[site[i].key.is_mapped] += site[i].bytes;
        blocks += site[i].key.is_mapped ? 0 : site[i].objects;
    }
    g_autoptr(GString) out = g_string_new(NULL);
    g_string_printf(out, "%s: %s", heading,
                    bytes[0] || blocks ? text_of_weight(profile, (double)bytes[0]).text
                                       : "nothing");
    if (measure == HEAP_INUSE_SPACE && blocks)
        g_string_append_printf(out, " in %" PRIu64 " block%s", blocks, blocks == 1 ? "" : "s");
    if (bytes[1])
        g_string_append_printf(out, ", and %s from mmap",
                               text_of_weight(profile, (double)bytes[1]).text);
    cli_say("%s", out->str);
    g_string_truncate(out, 0);
    for (size_t i = 0; i < MIN(sites->len, SHOWN_SITES); i++)
        append_site(out, profile, &site[i]);
    fputs(out->str, stderr);
}

void heap_say_sites(struct profile *profile)
{
    g_autoptr(SiteFinder) finder = site_finder_new(profile);
    /* The empty origin is no process. */
    bool has_several = interner_count(profile->origins) > 2;
    say_measure(profile, finder, HEAP_PEAK_SPACE,
                has_several ? "peak, summed over the processes" : "peak");
    say_measure(profile, finder, HEAP_INUSE_SPACE, "not freed");
}

char *heap_describe(const struct profile *profile)
{
    uint64_t sums[HEAP_MEASURES] = {0};
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        struct shared_stack stack = stack_set_get(&profile->stacks, sample->stack);
        if (stack.depth && is_mapped(profile, stack))
            continue;
        for (size_t measure = 0; measure < HEAP_MEASURES; measure++)
            sums[measure] += profile_values(profile, sample)[measure].weight;
    }
    return g_strdup_printf(
        "%s%" PRIu64 " allocation%s of %s in %.1f s, %" PRIu64 " temporary, %" PRIu64 " lost",
        profile_measure(profile, HEAP_ALLOC_SPACE).period ? "about " : "", sums[HEAP_ALLOC_OBJECTS],
        sums[HEAP_ALLOC_OBJECTS] == 1 ? "" : "s",
        text_of_weight(profile, (double)sums[HEAP_ALLOC_SPACE]).text,
        (double)profile->duration_ns / NS_PER_SECOND, sums[HEAP_TEMPORARY_OBJECTS], profile->lost);
}
