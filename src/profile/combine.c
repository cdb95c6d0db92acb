/* Copies profiles into a new one. Only what a kept sample uses is copied, so that a filtered
 * profile does not carry the names that were filtered out. */
#include "profile/combine.h"

#include <inttypes.h>
#include <string.h>

#include "profile/intake.h"
#include "profile/matching.h"

static const uint32_t UNSEEN = UINT32_MAX;
enum { FOCUSED = 1, IGNORED = 2, TESTED = 4 };

struct copier {
    struct profile *to;
    const struct profile *from;
    const struct profile_filter *filter; /* may be NULL */
    const struct matching *matching;     /* NULL, but for a comparison */
    bool baseline;
    uint32_t *frames, *stacks, *origins;   /* the new ids, or UNSEEN */
    uint8_t *name_matches, *stack_matches; /* what the filter says of each, once TESTED */
    GArray *scratch;
};

static uint32_t copy_string(struct copier *copier, uint32_t id)
{
    return id ? profile_intern(copier->to, profile_string(copier->from, id)) : 0;
}

static uint32_t copy_frame(struct copier *copier, uint32_t id)
{
    if (copier->frames[id] != UNSEEN)
        return copier->frames[id];
    const struct profile *from = copier->from;
    struct profile_frame frame = *profile_frame(from, id);
    if (copier->matching) {
        g_autofree char *name = matching_function(copier->matching, from, &frame);
        frame.function = profile_intern(copier->to, name);
        frame.file = profile_intern(copier->to, matching_file(from, &frame));
    } else {
        frame.function = copy_string(copier, frame.function);
        frame.file = copy_string(copier, frame.file);
    }
    const struct profile_module *module = profile_module(from, frame.module);
    frame.module = profile_intern_module(copier->to, profile_string(from, module->path),
                                         profile_string(from, module->build_id));
    return copier->frames[id] = profile_intern_frame(copier->to, frame);
}

static uint32_t copy_stack(struct copier *copier, uint32_t id)
{
    if (copier->stacks[id] != UNSEEN)
        return copier->stacks[id];
    struct profile_stack stack = profile_stack(copier->from, id);
    uint32_t *frames = (uint32_t *)g_array_set_size(copier->scratch, stack.depth)->data;
    for (size_t i = 0; i < stack.depth; i++)
        frames[i] = copy_frame(copier, stack.frames[i]);
    return copier->stacks[id] = profile_intern_stack(copier->to, frames, stack.depth);
}

static uint32_t copy_origin(struct copier *copier, uint32_t id)
{
    if (copier->origins[id] != UNSEEN)
        return copier->origins[id];
    const struct profile *from = copier->from;
    struct profile_origin origin = *profile_origin(from, id);
    origin.process = copy_string(copier, origin.process);
    origin.thread = copy_string(copier, origin.thread);
    if (copier->matching) {
        /* Ids differ from run to run; names need not. */
        origin.pid = origin.tid = 0;
        if (copier->matching->process)
            origin.process = profile_intern(copier->to, copier->matching->process);
    }
    struct profile_labels labels = profile_labels(from, origin.labels);
    origin.labels = 0;
    for (size_t i = 0; i < labels.count; i++)
        origin.labels =
            profile_with_label(copier->to, origin.labels, profile_string(from, labels.items[i].key),
                               profile_string(from, labels.items[i].value));
    return copier->origins[id] = profile_intern_origin(copier->to, origin);
}

static uint8_t test_name(struct copier *copier, uint32_t name)
{
    if (!copier->name_matches[name]) {
        const GRegex *focus = copier->filter->focus, *ignore = copier->filter->ignore;
        const char *text = profile_string(copier->from, name);
        copier->name_matches[name] = TESTED |
                                     (!focus || g_regex_match(focus, text, 0, NULL) ? FOCUSED : 0) |
                                     (ignore && g_regex_match(ignore, text, 0, NULL) ? IGNORED : 0);
    }
    return copier->name_matches[name];
}

static bool is_kept(struct copier *copier, uint32_t stack_id, uint32_t origin)
{
    if (!copier->filter)
        return true;
    uint8_t *matches = &copier->stack_matches[stack_id];
    if (!*matches) {
        struct profile_stack stack = profile_stack(copier->from, stack_id);
        for (size_t i = 0; i < stack.depth; i++)
            *matches |= test_name(copier, profile_frame(copier->from, stack.frames[i])->function);
    }
    uint8_t all = *matches | test_name(copier, profile_origin(copier->from, origin)->process);
    return (all & (FOCUSED | IGNORED)) == FOCUSED;
}

static void copy_samples(struct copier *copier, uint64_t delay_ns)
{
    for (guint i = 0; i < copier->from->samples->len; i++) {
        struct profile_sample sample = *profile_sample(copier->from, i);
        if (!is_kept(copier, sample.stack, sample.origin))
            continue;
        sample.time_ns += delay_ns;
        sample.stack = copy_stack(copier, sample.stack);
        sample.origin = copy_origin(copier, sample.origin);
        sample.cut_reason = copy_string(copier, sample.cut_reason);
        sample.baseline |= copier->baseline;
        profile_add(copier->to, sample);
    }
}

/* A span's two ends are kept or dropped together, by the stack of its beginning. */
static void copy_events(struct copier *copier, uint64_t delay_ns)
{
    g_autoptr(GHashTable) open_spans = /* by thread: a byte for each, true if it is kept */
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_byte_array_unref);
    for (guint i = 0; i < copier->from->events->len; i++) {
        struct profile_event event = g_array_index(copier->from->events, struct profile_event, i);
        void *thread = GUINT_TO_POINTER(profile_origin(copier->from, event.origin)->tid);
        GByteArray *spans = g_hash_table_lookup(open_spans, thread);
        if (!spans)
            g_hash_table_insert(open_spans, thread, spans = g_byte_array_new());
        uint8_t keep = is_kept(copier, event.stack, event.origin);
        if (event.phase == PROFILE_BEGIN) {
            g_byte_array_append(spans, &keep, 1);
        } else if (event.phase == PROFILE_END && spans->len) {
            keep = spans->data[spans->len - 1];
            g_byte_array_set_size(spans, spans->len - 1);
        }
        if (!keep)
            continue;
        event.time_ns += delay_ns;
        event.name = copy_string(copier, event.name);
        event.stack = copy_stack(copier, event.stack);
        event.origin = copy_origin(copier, event.origin);
        event.cut_reason = copy_string(copier, event.cut_reason);
        g_array_append_val(copier->to->events, event);
    }
}

/* Those that the copied frames are on. */
static void copy_source_lines(struct copier *copier)
{
    const struct profile *from = copier->from;
    g_autoptr(Interner) used = interner_new();
    for (uint32_t id = 0; from->source_lines->len && id < interner_count(from->frames); id++)
        if (copier->frames[id] != UNSEEN)
            interner_add(used,
                         (uint32_t[]){profile_frame(from, id)->file, profile_frame(from, id)->line},
                         2 * sizeof id);
    uint32_t used_count = interner_count(used);
    for (guint i = 0; i < from->source_lines->len; i++) {
        struct profile_source_line line =
            g_array_index(from->source_lines, struct profile_source_line, i);
        if (interner_add(used, (uint32_t[]){line.file, line.line}, 2 * sizeof line.file) >=
            used_count)
            continue;
        line.file = copy_string(copier, line.file);
        line.text = copy_string(copier, line.text);
        g_array_append_val(copier->to->source_lines, line);
    }
}

static uint32_t *unseen_ids(const struct interner *table)
{
    size_t count = interner_count(table);
    return memset(g_new(uint32_t, count), 0xff, count * sizeof(uint32_t));
}

static void copy_profile(struct copier copier)
{
    const struct profile *from = copier.from;
    copier.frames = unseen_ids(from->frames);
    copier.stacks = unseen_ids(from->stacks);
    copier.origins = unseen_ids(from->origins);
    copier.name_matches = g_malloc0(interner_count(from->strings));
    copier.stack_matches = g_malloc0(interner_count(from->stacks));
    copier.scratch = g_array_new(false, false, sizeof(uint32_t));

    uint64_t delay_ns = from->start_ns ? from->start_ns - copier.to->start_ns : 0;
    copy_samples(&copier, delay_ns);
    if (!copier.matching) {
        copy_events(&copier, delay_ns);
        copy_source_lines(&copier);
    }
    for (guint i = 0; i < from->notes->len; i++)
        profile_note(copier.to, "%s",
                     profile_string(from, g_array_index(from->notes, uint32_t, i)));
    copier.to->lost += from->lost;
    copier.to->ends_unknown |= from->ends_unknown;

    g_free(copier.frames);
    g_free(copier.stacks);
    g_free(copier.origins);
    g_free(copier.name_matches);
    g_free(copier.stack_matches);
    g_array_unref(copier.scratch);
}

static bool is_thread_time(const char *measure)
{
    return g_strv_contains((const char *[]){"cpu", "off-cpu", "wall", NULL}, measure);
}

/* An empty profile that measures what they all do. On- and off-CPU time add up to wall time. */
static struct profile *new_like(const struct profile *const *profiles, size_t count, GError **error)
{
    const struct profile *first = profiles[0];
    const char *measure = profile_string(first, first->measure);
    const char *unit = profile_string(first, first->unit);
    g_autoptr(Profile) result = profile_new();
    result->period = first->period;
    result->measure = profile_intern(result, measure);
    result->unit = profile_intern(result, unit);
    struct intake intake = {0};
    for (size_t i = 0; i < count; i++) {
        const struct profile *other = profiles[i];
        const char *other_measure = profile_string(other, other->measure);
        const char *other_unit = profile_string(other, other->unit);
        bool is_same = g_str_equal(measure, other_measure);
        if (!g_str_equal(unit, other_unit) ||
            !(is_same || (is_thread_time(measure) && is_thread_time(other_measure)))) {
            g_autofree char *clash =
                g_strdup_printf("%s (%s) and %s (%s)", measure, unit, other_measure, other_unit);
            g_autofree char *printable = g_strescape(clash, NULL);
            intake_refuse(error,
                          "the profiles measure different things, %s; convert both to "
                          ".folded to set their numbers side by side regardless",
                          printable);
            return NULL;
        }
        if (other->comparison && count > 1) {
            intake_refuse(error, "one of the profiles is already a comparison");
            return NULL;
        }
        struct profile_totals totals = profile_totals(other, false);
        if (!intake_values(&intake, totals.count, totals.weight, error))
            return NULL;
        if (!is_same)
            result->measure = profile_intern(result, "wall");
        if (other->period != first->period)
            result->period = 0;
    }
    return g_steal_pointer(&result);
}

/* Runs that lie far apart would leave a timeline of little but gaps, so they lose their times. */
static void set_span(struct profile *merged, struct profile *const *profiles, size_t count)
{
    uint64_t end_ns = 0, busy_ns = 0;
    merged->timed = true;
    for (size_t i = 0; i < count; i++) {
        const struct profile *profile = profiles[i];
        if (profile->start_ns && (!merged->start_ns || profile->start_ns < merged->start_ns))
            merged->start_ns = profile->start_ns;
        end_ns = MAX(end_ns, profile->start_ns + profile->duration_ns);
        busy_ns += profile->duration_ns;
        merged->timed &= profile->timed;
    }
    merged->timed &= (end_ns - merged->start_ns) / 10 <= busy_ns;
    merged->duration_ns = merged->timed ? end_ns - merged->start_ns : busy_ns;
}

struct profile *profile_merge(struct profile *const *profiles, size_t count,
                              const struct profile_filter *filter, GError **error)
{
    struct profile *merged = new_like((const struct profile *const *)profiles, count, error);
    if (!merged)
        return NULL;
    set_span(merged, profiles, count);
    merged->comparison = profiles[0]->comparison;
    g_autoptr(GString) title = g_string_new(profile_string(profiles[0], profiles[0]->title));
    if (count > 1)
        g_string_append_printf(title, " and %zu more", count - 1);
    merged->title = profile_intern(merged, title->str);
    for (size_t i = 0; i < count; i++)
        copy_profile((struct copier){.to = merged, .from = profiles[i], .filter = filter});
    if (filter && filter->focus)
        profile_note(merged, "only stacks that match %s", g_regex_get_pattern(filter->focus));
    if (filter && filter->ignore)
        profile_note(merged, "no stacks that match %s", g_regex_get_pattern(filter->ignore));
    return merged;
}

struct profile *profile_compare(const struct profile *before, const struct profile *after,
                                enum profile_comparison how, GError **error)
{
    const struct profile *sides[] = {before, after};
    const char *const names[] = {"before", "after"};
    g_autoptr(Profile) both = new_like(sides, 2, error);
    for (size_t i = 0; both && i < 2; i++) {
        if (profile_totals(sides[i], false).weight == 0) {
            intake_refuse(error, "nothing to compare: the profile from %s has no samples",
                          names[i]);
            return NULL;
        }
    }
    if (!both)
        return NULL;
    both->comparison = how;
    g_autofree char *title =
        g_strdup_printf("%s → %s", before->title ? profile_string(before, before->title) : names[0],
                        after->title ? profile_string(after, after->title) : names[1]);
    both->title = profile_intern(both, title);

    struct matching matching;
    matching_init(&matching, before, after);
    for (size_t i = 0; i < 2; i++) {
        copy_profile(
            (struct copier){.to = both, .from = sides[i], .matching = &matching, .baseline = !i});
        if (sides[i]->lost)
            profile_note(both, "%" PRIu64 " samples were lost %s", sides[i]->lost, names[i]);
    }
    matching_clear(&matching);
    return g_steal_pointer(&both);
}
