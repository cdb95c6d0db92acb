/* Finds each sample's value of a key. A sample's binary is that of its leaf. */
#include "profile/views/groups.h"

#include "profile/formats/table.h"
#include "profile/intake.h"
#include "profile/text.h"
#include "profile/views/totals.h"

/* Leaves `out` empty if the sample has no value. */
static void find_value(const struct profile *profile, const struct profile_sample *sample,
                       const char *key, GString *out)
{
    const struct profile_origin *origin = profile_origin(profile, sample->origin);
    const char *label = profile_label(profile, origin->labels, key);
    g_string_truncate(out, 0);
    if (g_str_equal(key, "process")) {
        g_string_append(out, profile_string(profile, origin->process));
    } else if (g_str_equal(key, "thread")) {
        g_string_append(out, profile_string(profile, origin->thread));
        if (origin->tid)
            g_string_append_printf(out, "%s(%u)", out->len ? " " : "", origin->tid);
    } else if (g_str_equal(key, "binary")) {
        struct shared_stack stack = stack_set_get(&profile->stacks, sample->stack);
        uint32_t leaf = stack.depth ? stack_at_level(stack, stack.depth - 1) : 0;
        g_string_append(out, table_binary(profile, profile_frame(profile, leaf)));
    } else if (label) {
        g_string_append(out, label);
    }
}

static bool has_key(const struct profile *profile, const char *key)
{
    g_autoptr(GString) value = g_string_new(NULL);
    for (size_t i = 0; i < profile->samples->len && !value->len; i++)
        find_value(profile, profile_sample(profile, i), key, value);
    return value->len;
}

bool groups_check_key(const struct profile *profile, const char *key, GError **error)
{
    if (!profile->samples->len || has_key(profile, key))
        return true;
    g_autoptr(GString) offered = g_string_new(NULL);
    static const char *const own_keys[] = {"process", "thread", "binary"};
    for (size_t i = 0; i < G_N_ELEMENTS(own_keys); i++)
        if (has_key(profile, own_keys[i]))
            g_string_append_printf(offered, ", %s", own_keys[i]);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (uint32_t id = 0; id < interner_count(profile->label_sets); id++) {
        struct profile_labels labels = profile_labels(profile, id);
        for (size_t i = 0; i < labels.count; i++)
            if (g_hash_table_add(seen, GUINT_TO_POINTER(labels.items[i].key)))
                g_string_append_printf(offered, ", %s",
                                       profile_string(profile, labels.items[i].key));
    }
    return intake_refuse(error, "no sample has a '%s' to group by; there is %.1000s", key,
                         offered->len ? offered->str + 2 : "nothing else either");
}

void groups_append_table(const struct profile *profile, const char *key, size_t rows, GString *out)
{
    g_autoptr(Totals) totals = totals_new();
    g_autoptr(GString) value = g_string_new(NULL);
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        find_value(profile, sample, key, value);
        if (sample->weight)
            totals_add(totals, value->len ? value->str : "(none)", sample->value);
    }
    const GPtrArray *sorted = totals_sorted(totals);
    rows = rows ? MIN(rows, sorted->len) : sorted->len;
    uint64_t whole = profile_totals(profile, false).weight;
    table_append_heading(profile, out);
    g_string_append_printf(out, "%17s %10s  ", "total", "samples");
    text_append_printable(out, key);
    g_string_append_c(out, '\n');
    for (size_t i = 0; i < rows; i++)
        totals_append_row(profile, sorted->pdata[i], whole, out);
    table_append_left_out(sorted->len - rows, out);
}

void groups_make_roots(struct profile *profile, const char *key)
{
    if (g_str_equal(key, "process"))
        return;
    g_autoptr(GString) root = g_string_new(NULL);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    for (size_t i = 0; i < profile->samples->len; i++) {
        struct profile_sample *sample = &g_array_index(profile->samples, struct profile_sample, i);
        find_value(profile, sample, key, root);
        g_string_prepend(g_string_prepend_c(root, '='), key);
        struct profile_origin origin = *profile_origin(profile, sample->origin);
        struct profile_stack stack = profile_stack(profile, sample->stack);
        g_array_append_vals(g_array_set_size(frames, 0), stack.frames, stack.depth);
        uint32_t process =
            profile_intern_frame(profile, (struct profile_frame){.function = origin.process});
        g_array_append_val(frames, process);
        sample->stack = profile_intern_stack(profile, (uint32_t *)frames->data, frames->len);
        if (!profile_label(profile, origin.labels, GROUPED_PROCESS_LABEL))
            origin.labels = profile_with_label(profile, origin.labels, GROUPED_PROCESS_LABEL,
                                               profile_string(profile, origin.process));
        origin.process = profile_intern(profile, root->str);
        sample->origin = profile_intern_origin(profile, origin);
    }
}
