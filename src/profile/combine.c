/* Copies profiles into a new one. Only what a kept sample uses is copied, so that a filtered
 * profile does not carry the names that were filtered out. */
#include "profile/combine.h"

#include <inttypes.h>
#include <string.h>

#include "profile/matching.h"
#include "profile/noise.h"
#include "profile/source.h"

static const uint32_t UNSEEN = UINT32_MAX;
enum { TESTED = 4 }; /* beside an enum filter_match */

struct copier {
    struct profile *to;
    const struct profile *from;
    struct profile_filter filter;
    const struct matching *matching; /* NULL except in a comparison */
    bool baseline;
    size_t first_measure;                  /* of those that `to` keeps */
    uint32_t *frames, *stacks, *origins;   /* the new ids, or UNSEEN */
    uint8_t *name_matches, *stack_matches; /* cached filter results, once TESTED */
    uint8_t cut_matches;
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
        frame.address = 0;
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

static uint8_t test_name(struct copier *copier, uint32_t name, bool is_kernel)
{
    uint8_t *matches = &copier->name_matches[2 * (size_t)name + is_kernel];
    if (!*matches)
        *matches =
            TESTED | filter_test(copier->filter, profile_string(copier->from, name), is_kernel);
    return *matches;
}

static bool is_kept(struct copier *copier, uint32_t stack_id, uint32_t origin, bool is_cut)
{
    if (!copier->filter.focus && !copier->filter.ignore)
        return true;
    uint8_t *matches = &copier->stack_matches[stack_id];
    if (!*matches) {
        struct profile_stack stack = profile_stack(copier->from, stack_id);
        for (size_t i = 0; i < stack.depth; i++) {
            const struct profile_frame *frame = profile_frame(copier->from, stack.frames[i]);
            *matches |= test_name(copier, frame->function, frame->kind == FRAME_KERNEL);
        }
    }
    uint8_t all = *matches | (is_cut ? copier->cut_matches : 0) |
                  test_name(copier, profile_origin(copier->from, origin)->process, false);
    return filter_keeps(all);
}

static void copy_samples(struct copier *copier)
{
    for (guint i = 0; i < copier->from->samples->len; i++) {
        struct profile_sample sample = *profile_sample(copier->from, i);
        if (!is_kept(copier, sample.stack, sample.origin, sample.cut_reason))
            continue;
        sample.time_ns += copier->from->start_ns;
        sample.stack = copy_stack(copier, sample.stack);
        sample.origin = copy_origin(copier, sample.origin);
        sample.cut_reason = copy_string(copier, sample.cut_reason);
        sample.baseline |= copier->baseline;
        profile_add_values(copier->to, sample,
                           profile_values(copier->from, profile_sample(copier->from, i)) +
                               copier->first_measure);
    }
}

/* A span's two ends are kept or dropped together, by the stack of its beginning. */
static void copy_events(struct copier *copier)
{
    g_autoptr(GHashTable) open_spans = /* by thread: a byte for each, true if it is kept */
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_byte_array_unref);
    g_autoptr(GHashTable) kept_ids = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < copier->from->events->len; i++) {
        struct profile_event event = g_array_index(copier->from->events, struct profile_event, i);
        void *thread = GUINT_TO_POINTER(profile_origin(copier->from, event.origin)->tid);
        GByteArray *spans = g_hash_table_lookup(open_spans, thread);
        if (!spans)
            g_hash_table_insert(open_spans, thread, spans = g_byte_array_new());
        uint8_t keep = is_kept(copier, event.stack, event.origin, event.cut_reason);
        if (event.phase == PROFILE_BEGIN) {
            g_byte_array_append(spans, &keep, 1);
        } else if (event.phase == PROFILE_END && spans->len) {
            keep = spans->data[spans->len - 1];
            g_byte_array_set_size(spans, spans->len - 1);
        } else if (event.phase == PROFILE_OPEN && keep) {
            g_hash_table_add(kept_ids, GSIZE_TO_POINTER(event.operand));
        } else if (event.phase == PROFILE_CLOSE) {
            keep = g_hash_table_remove(kept_ids, GSIZE_TO_POINTER(event.operand));
        }
        if (!keep)
            continue;
        event.time_ns += copier->from->start_ns;
        event.name = copy_string(copier, event.name);
        event.stack = copy_stack(copier, event.stack);
        event.origin = copy_origin(copier, event.origin);
        event.cut_reason = copy_string(copier, event.cut_reason);
        g_array_append_val(copier->to->events, event);
    }
}

/* Only the lines that a copied frame refers to, and their context. */
static void copy_source_lines(struct copier *copier)
{
    const struct profile *from = copier->from;
    g_autoptr(Interner) used = interner_new();
    for (uint32_t id = 0; from->source_lines->len && id < interner_count(from->frames); id++) {
        const struct profile_frame *frame = profile_frame(from, id);
        if (copier->frames[id] == UNSEEN || !frame->line)
            continue;
        for (int step = -SOURCE_CONTEXT; step <= SOURCE_CONTEXT; step++)
            interner_add(used, (uint32_t[]){frame->file, frame->line + step}, 2 * sizeof id);
    }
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

static uint32_t *unseen_ids(size_t count)
{
    return memset(g_new(uint32_t, count), 0xff, count * sizeof(uint32_t));
}

/* The copies' times are since the Unix epoch. */
static void copy_profile(struct copier copier)
{
    const struct profile *from = copier.from;
    copier.first_measure = profile_measure_count(copier.to) == 1 ? from->shown : 0;
    copier.frames = unseen_ids(interner_count(from->frames));
    copier.stacks = unseen_ids(stack_set_count(&from->stacks));
    copier.origins = unseen_ids(interner_count(from->origins));
    copier.name_matches = g_malloc0_n(interner_count(from->strings), 2);
    copier.cut_matches = filter_test(copier.filter, TRUNCATED_NAME, false);
    copier.stack_matches = g_malloc0(stack_set_count(&from->stacks));
    copier.scratch = g_array_new(false, false, sizeof(uint32_t));

    copy_samples(&copier);
    if (!copier.matching) {
        copy_events(&copier);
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

/* An empty profile that measures the same. */
static struct profile *new_like(const struct profile *model)
{
    struct profile_measure measures[PROFILE_MAX_MEASURES];
    for (size_t i = 0; i < profile_measure_count(model); i++)
        measures[i] = profile_measure(model, i);
    struct profile *profile = profile_new();
    profile_declare(profile, measures, profile_measure_count(model));
    profile_show(profile, model->shown);
    return profile;
}

static bool is_same_measure(struct profile_measure a, struct profile_measure b)
{
    return g_str_equal(a.name, b.name) && g_str_equal(a.unit, b.unit);
}

static bool have_same_measures(const struct profile *a, const struct profile *b)
{
    bool are_same = profile_measure_count(a) == profile_measure_count(b);
    for (size_t i = 0; are_same && i < profile_measure_count(a); i++)
        are_same = is_same_measure(profile_measure(a, i), profile_measure(b, i));
    return are_same;
}

/* On- and off-CPU time add up to wall time, but are not to be compared. */
static bool join_measure(struct profile_measure *sum, struct profile_measure other,
                         bool is_comparison, GError **error)
{
    if (!is_same_measure(*sum, other)) {
        if (is_comparison || !is_thread_time(sum->name) || !is_thread_time(other.name) ||
            !g_str_equal(sum->unit, other.unit)) {
            g_autofree char *clash = g_strdup_printf("%s (%s) and %s (%s)", sum->name, sum->unit,
                                                     other.name, other.unit);
            g_autofree char *printable = g_strescape(clash, NULL);
            return intake_refuse(error, "the profiles measure different things, %s", printable);
        }
        sum->name = "wall";
        sum->event = NULL;
    }
    if (sum->period != other.period)
        sum->period = 0;
    return true;
}

/* Checks that `other` can be merged into `sum`, and joins their measures. Unless both have the same
 * measures, only the shown ones are kept. */
static bool admit(struct profile *sum, struct intake *intake, const struct profile *other,
                  GError **error)
{
    if (!have_same_measures(sum, other) &&
        profile_measure_count(sum) + profile_measure_count(other) > 2) {
        profile_keep_shown(sum);
        profile_note(sum, "the profiles have different measures, so only %s is kept",
                     profile_measure(sum, 0).name);
    }
    size_t count = profile_measure_count(sum), first = count == 1 ? other->shown : 0;
    struct profile_measure measures[PROFILE_MAX_MEASURES];
    for (size_t i = 0; i < count; i++) {
        measures[i] = profile_measure(sum, i);
        if (!join_measure(&measures[i], profile_measure(other, first + i), sum->comparison, error))
            return false;
    }
    profile_declare(sum, measures, count);
    for (guint i = 0; i < other->samples->len; i++)
        if (!intake_values(intake, profile_values(other, profile_sample(other, i)) + first, count,
                           error))
            return false;
    return true;
}

static bool check_single(const struct profile *profile, GError **error)
{
    return !profile->comparison ||
           intake_refuse(error, "one of the profiles is already a comparison");
}

bool merger_add(struct merger *merger, const struct profile *profile, GError **error)
{
    struct profile *sum = merger->sum;
    if (!sum) {
        sum = merger->sum = new_like(profile);
        sum->title = profile_intern(sum, profile_string(profile, profile->title));
        sum->comparison = profile->comparison;
        sum->start_ns = profile->start_ns;
        sum->timed = true;
    } else if (!check_single(sum, error) || !check_single(profile, error)) {
        return false;
    }
    if (!admit(sum, &merger->intake, profile, error))
        return false;
    if (!profile->timed || !profile->start_ns != !sum->start_ns ||
        sum->samples->len + profile->samples->len > MAX_SAMPLES)
        profile_drop_times(sum);
    if (profile->start_ns && (!sum->start_ns || profile->start_ns < sum->start_ns))
        sum->start_ns = profile->start_ns;
    sum->duration_ns += profile->duration_ns;
    merger->end_ns = MAX(merger->end_ns, profile->start_ns + profile->duration_ns);
    merger->count++;
    copy_profile((struct copier){.to = sum, .from = profile, .filter = merger->filter});
    return true;
}

/* Runs that are far apart would make a mostly empty timeline, so their times are dropped. */
static void settle_times(struct profile *sum, uint64_t span_ns)
{
    if (span_ns / 10 > sum->duration_ns)
        profile_drop_times(sum);
    if (sum->timed)
        sum->duration_ns = span_ns;
    for (guint i = 0; sum->timed && i < sum->samples->len; i++)
        g_array_index(sum->samples, struct profile_sample, i).time_ns -= sum->start_ns;
    for (guint i = 0; i < sum->events->len; i++)
        g_array_index(sum->events, struct profile_event, i).time_ns -= sum->start_ns;
}

struct profile *merger_finish(struct merger *merger)
{
    struct profile *sum = merger->sum;
    if (!sum)
        return NULL;
    settle_times(sum, merger->end_ns - sum->start_ns);
    if (merger->count > 1) {
        g_autofree char *title =
            g_strdup_printf("%s and %zu more", profile_string(sum, sum->title), merger->count - 1);
        sum->title = profile_intern(sum, title);
    }
    filter_note(merger->filter, sum);
    return sum;
}

/* Folded text does not say what its numbers are. Tools write samples, microseconds or cycles. */
static void allow_for_no_unit(struct profile *both)
{
    if (both->comparison == PROFILE_COMPARE_ABSOLUTE)
        profile_note(both, "these numbers have no unit: they compare time only if both profiles "
                           "were sampled at the same rate");
    g_autoptr(Paths) paths = paths_new(both, PATHS_BY_NAME);
    double each = noise_overdispersion(paths);
    if (each <= 1)
        return;
    profile_note(both,
                 "these numbers vary too much to be sample counts, so each %.0f is taken "
                 "for one sample",
                 each);
    for (guint i = 0; i < both->samples->len; i++) {
        struct profile_sample *sample = &g_array_index(both->samples, struct profile_sample, i);
        sample->count = MAX(sample->weight / each + 0.5, 1);
    }
}

struct profile *profile_compare(const struct profile *before, const struct profile *after,
                                enum profile_comparison how, GError **error)
{
    const struct profile *sides[] = {before, after};
    const char *const names[] = {"before", "after"};
    g_autoptr(Profile) both = new_like(before);
    both->comparison = how;
    struct intake intake = {0};
    for (size_t i = 0; i < 2; i++) {
        if (!check_single(sides[i], error) || !admit(both, &intake, sides[i], error))
            return NULL;
        if (profile_totals(sides[i], false).weight == 0) {
            intake_refuse(error, "nothing to compare: the profile from %s has no samples",
                          names[i]);
            return NULL;
        }
    }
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
    if (profile_measure_count(both) == 1 && g_str_equal(profile_measure(both, 0).name, "samples"))
        allow_for_no_unit(both);
    return g_steal_pointer(&both);
}
