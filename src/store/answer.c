/* Everything about a query that does not depend on the kind of store. */
#include "store/answer.h"

#include "store/units.h"

/* As when a server's retention of stacks is shorter than that of samples. */
static const struct named_stack missing_stack = {
    .process = "[unknown]",
    .cut_reason = "not in the store",
};

static const struct named_stack *stack_of(const struct names *names, uint64_t key)
{
    const struct named_stack *stack = names_stack(names, key);
    return stack ? stack : &missing_stack;
}

static GHashTable *keys_in(const GArray *sums)
{
    GHashTable *keys = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < sums->len; i++)
        g_hash_table_add(keys, KEY(g_array_index(sums, struct stack_sum, i).stack));
    return keys;
}

static bool text_matches(const GRegex *regex, const char *text)
{
    return g_utf8_validate(text, -1, NULL) && g_regex_match(regex, text, 0, NULL);
}

static void keep_in_focus(GHashTable *keys, const struct names *names, const GRegex *focus)
{
    g_autofree bool *frame_matches = g_new(bool, names->frames->len);
    for (size_t i = 0; i < names->frames->len; i++)
        frame_matches[i] = text_matches(focus, names_frame(names, i)->function);
    GHashTableIter each;
    g_hash_table_iter_init(&each, keys);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
        const struct named_stack *stack = stack_of(names, GPOINTER_TO_SIZE(key));
        bool found = false;
        for (size_t i = 0; !found && i < stack->depth; i++)
            found = frame_matches[stack->frames[i]];
        if (!found && !text_matches(focus, stack->process))
            g_hash_table_iter_remove(&each);
    }
}

/* To focus, it first finds which stacks there are, then sums only those that it wants by group. */
static GArray *named_sums(struct store *store, const struct question *question, struct names *names,
                          GError **error)
{
    g_autoptr(GArray) sums = g_array_new(false, false, sizeof(struct stack_sum));
    struct selection selection = question->selection;
    if (!store->sum(store, &selection, question->focus ? NULL : question->group_key, sums, error))
        return NULL;
    g_autoptr(GHashTable) keys = keys_in(sums);
    if (!store->name(store, keys, names, error))
        return NULL;
    if (question->focus) {
        keep_in_focus(keys, names, question->focus);
        selection.stacks = keys;
        g_array_set_size(sums, 0);
        if (!store->sum(store, &selection, question->group_key, sums, error))
            return NULL;
    }
    return g_steal_pointer(&sums);
}

struct builder {
    struct profile *profile;
    const struct names *names;
    const char *group_key;
    uint32_t *frame_ids; /* by index; 0 until it is in the profile */
    GArray *frames;
};

static uint32_t intern_frame(struct profile *profile, const struct named_frame *named)
{
    struct profile_frame frame = {
        .function = profile_intern(profile, named->function),
        .file = profile_intern(profile, named->file),
        .module = profile_intern_module(profile, named->module, NULL),
        .kind = named->kind,
        .inlined = named->inlined,
    };
    return profile_intern_frame(profile, frame);
}

static void add_sum(struct builder *builder, const struct stack_sum *sum)
{
    struct profile *profile = builder->profile;
    const struct named_stack *stack = stack_of(builder->names, sum->stack);
    g_array_set_size(builder->frames, stack->depth);
    for (size_t i = 0; i < stack->depth; i++) {
        uint32_t *id = &builder->frame_ids[stack->frames[i]];
        if (!*id)
            *id = intern_frame(profile, names_frame(builder->names, stack->frames[i]));
        g_array_index(builder->frames, uint32_t, i) = *id;
    }

    struct profile_origin origin = {.process = profile_intern(profile, stack->process)};
    if (builder->group_key && strcmp(builder->group_key, "process") != 0) {
        uint32_t process =
            profile_intern_frame(profile, (struct profile_frame){.function = origin.process});
        g_array_append_val(builder->frames, process);
        g_autofree char *root = g_strconcat(builder->group_key, "=", sum->group, NULL);
        origin.process = profile_intern(profile, root);
        if (*sum->group)
            origin.labels = profile_with_label(profile, 0, builder->group_key, sum->group);
    }
    struct profile_sample sample = {
        .count = sum->count,
        .weight = sum->cpu_ns,
        .stack =
            profile_intern_stack(profile, (uint32_t *)builder->frames->data, builder->frames->len),
        .origin = profile_intern_origin(profile, origin),
        .cut_reason = *stack->cut_reason ? profile_intern(profile, stack->cut_reason) : 0,
    };
    /* They are summed already, so profile_add() would search in vain. */
    g_array_append_val(profile->samples, sample);
}

/* 0 if the agents sampled at different rates. */
static uint64_t common_period(const GArray *sums)
{
    const struct stack_sum *items = (const struct stack_sum *)sums->data;
    uint64_t period = sums->len && items[0].count ? items[0].cpu_ns / items[0].count : 0;
    for (size_t i = 0; i < sums->len; i++)
        if (items[i].cpu_ns != items[i].count * period)
            return 0;
    return period;
}

static void describe(struct profile *profile, const struct selection *selection,
                     const struct label_total *coverage)
{
    g_autofree char *since = format_time(selection->since), *until = format_time(selection->until);
    g_autoptr(GString) title = g_string_new(NULL);
    g_string_printf(title, "%s to %s", since, until);
    for (size_t i = 0; i < selection->matcher_count; i++) {
        const struct matcher *matcher = &selection->matchers[i];
        g_string_append_printf(title, ", %s%s=%s", matcher->key, matcher->negated ? "!" : "",
                               matcher->value);
    }
    profile->title = profile_intern(profile, title->str);
    profile->start_ns = coverage->first * UINT64_C(1000000000);
    profile->duration_ns = MAX(coverage->last - coverage->first, 0) * UINT64_C(1000000000);
    profile->lost = coverage->lost;
}

struct profile *answer_profile(struct store *store, const struct question *question, GError **error)
{
    g_autoptr(Names) names = names_new();
    g_autoptr(GArray) sums = named_sums(store, question, names, error);
    struct label_total coverage;
    if (!sums || !answer_coverage(store, &question->selection, &coverage, error))
        return NULL;

    g_autofree uint32_t *frame_ids = g_new0(uint32_t, names->frames->len);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct builder builder = {profile_new(), names, question->group_key, frame_ids, frames};
    for (size_t i = 0; i < sums->len; i++)
        add_sum(&builder, &g_array_index(sums, struct stack_sum, i));
    builder.profile->period = common_period(sums);
    describe(builder.profile, &question->selection, &coverage);
    return builder.profile;
}

static GArray *groups_of_sums(struct store *store, const struct question *question, GError **error)
{
    g_autoptr(Names) names = names_new();
    g_autoptr(GArray) sums = named_sums(store, question, names, error);
    if (!sums)
        return NULL;
    GArray *groups = g_array_new(false, false, sizeof(struct label_total));
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < sums->len; i++) {
        const struct stack_sum *sum = &g_array_index(sums, struct stack_sum, i);
        label_totals_add(groups, indexes, sum->group,
                         (struct label_total){.count = sum->count, .cpu_ns = sum->cpu_ns});
    }
    return groups;
}

GArray *answer_groups(struct store *store, const struct question *question, GError **error)
{
    if (question->focus)
        return groups_of_sums(store, question, error);
    g_autoptr(GArray) totals = g_array_new(false, false, sizeof(struct label_total));
    if (!store->total(store, &question->selection, totals, error))
        return NULL;
    GArray *groups = g_array_new(false, false, sizeof(struct label_total));
    struct label_total rest = {.label = ""};
    for (size_t i = 0; i < totals->len; i++) {
        struct label_total total = g_array_index(totals, struct label_total, i);
        if (!*total.label) {
            rest.count += total.count;
            rest.cpu_ns += total.cpu_ns;
        } else if ((total.label = label_value(total.label, question->group_key)) && total.count) {
            g_array_append_val(groups, total);
            rest.count -= total.count;
            rest.cpu_ns -= total.cpu_ns;
        }
    }
    /* What is left of the whole has no such label. */
    if (rest.count)
        g_array_append_val(groups, rest);
    return groups;
}

bool answer_coverage(struct store *store, const struct selection *selection,
                     struct label_total *coverage, GError **error)
{
    /* A host series has no label of a process to match. */
    g_autofree struct matcher *matchers = g_new(struct matcher, selection->matcher_count);
    struct selection hosts = {selection->since, selection->until, matchers, 0, NULL};
    for (size_t i = 0; i < selection->matcher_count; i++)
        if (!label_is_per_process(selection->matchers[i].key))
            matchers[hosts.matcher_count++] = selection->matchers[i];

    g_autoptr(GArray) totals = g_array_new(false, false, sizeof(struct label_total));
    if (!store->total(store, &hosts, totals, error))
        return false;
    *coverage = (struct label_total){0};
    for (size_t i = 0; i < totals->len; i++)
        if (!*g_array_index(totals, struct label_total, i).label)
            *coverage = g_array_index(totals, struct label_total, i);
    return true;
}
