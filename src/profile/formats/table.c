/* Text for a terminal: the top functions, what changed, and the call tree. */
#include <math.h>

#include "profile/analysis.h"
#include "profile/format.h"
#include "profile/short_name.h"
#include "profile/text.h"

enum { LONGEST_WHOLE_NAME = 80 };

static void append_heading(const struct profile *profile, GString *out)
{
    if (profile->title) {
        text_append_printable(out, profile_string(profile, profile->title));
        g_string_append_c(out, '\n');
    }
    if (profile->comparison) {
        text_append_summary(g_string_append(out, "before: "), profile, true);
        g_string_append(out, "\nafter:  ");
    }
    text_append_summary(out, profile, false);
    const char *before_name = "\n--measure can also show: ";
    for (size_t i = 0; i < profile_measure_count(profile); i++) {
        if (i == profile->shown)
            continue;
        text_append_printable(g_string_append(out, before_name), profile_measure(profile, i).name);
        before_name = ", ";
    }
    for (guint i = 0; i < profile->notes->len; i++)
        text_append_printable(g_string_append(out, "\nnote: "),
                              profile_string(profile, g_array_index(profile->notes, uint32_t, i)));
    g_string_append(out, "\n\n");
}

static void append_name(const struct profile *profile, const struct step *step, GString *out)
{
    g_autofree char *shorter =
        strlen(step->name) > LONGEST_WHOLE_NAME ? short_name(step->name) : NULL;
    text_append_printable(out, shorter ? shorter : step->name);
    g_string_append(out, step_suffix(step));
    if (step->frame.kind == FRAME_INTERPRETED && step->frame.file) {
        const char *file = profile_string(profile, step->frame.file);
        text_append_printable(g_string_append(out, " ("), text_basename(file));
        g_string_append_c(out, ')');
    }
}

static void append_cost(const struct paths *paths, const struct tally *tally, GString *out)
{
    double weight = tally->weight[SIDE_AFTER];
    g_string_append_printf(out, "%6.2f%% %9s  ", 100 * weight / paths->total.weight[SIDE_AFTER],
                           text_of_weight(paths->profile, weight).text);
}

static int descending(double a, double b)
{
    return (a < b) - (a > b);
}

static int compare_costs(const void *left, const void *right)
{
    const struct function_cost *a = left, *b = right;
    int order = descending(a->self.weight[SIDE_AFTER], b->self.weight[SIDE_AFTER]);
    order = order ? order : descending(a->total.weight[SIDE_AFTER], b->total.weight[SIDE_AFTER]);
    return order ? order : strcmp(a->step->name, b->step->name);
}

static void append_left_out(size_t count, GString *out)
{
    if (count)
        g_string_append_printf(out, "... and %zu more; --top 0 lists all\n", count);
}

static void append_top(const struct paths *paths, GArray *functions, size_t rows, GString *out)
{
    g_array_sort(functions, compare_costs);
    g_string_append_printf(out, "%17s  %17s  function\n", "self", "total");
    for (size_t i = 0; i < rows; i++) {
        const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
        append_cost(paths, &cost->self, out);
        append_cost(paths, &cost->total, out);
        append_name(paths->profile, cost->step, out);
        g_string_append_c(out, '\n');
    }
    append_left_out(functions->len - rows, out);
}

/* Rows are listed in this order. A function's own time says more than its callees' does. */
enum verdict { SELF_GREW, TOTAL_GREW, SELF_SHRANK, TOTAL_SHRANK, NOISE };

struct changed_function {
    const struct function_cost *cost;
    enum verdict verdict;
    double size;
};

static struct changed_function judge_function(const struct judge *judge,
                                              const struct function_cost *cost)
{
    struct change self = analysis_change(judge, &cost->self);
    struct change total = analysis_change(judge, &cost->total);
    double by_self = self.after - self.before, by_total = total.after - total.before;
    if (self.is_real)
        return (struct changed_function){cost, by_self > 0 ? SELF_GREW : SELF_SHRANK,
                                         fabs(by_self)};
    if (total.is_real)
        return (struct changed_function){cost, by_total > 0 ? TOTAL_GREW : TOTAL_SHRANK,
                                         fabs(by_total)};
    return (struct changed_function){cost, NOISE, fabs(by_self)};
}

static int compare_changes(const void *left, const void *right)
{
    const struct changed_function *a = left, *b = right;
    int order =
        a->verdict != b->verdict ? (int)a->verdict - (int)b->verdict : descending(a->size, b->size);
    return order ? order : compare_costs(a->cost, b->cost);
}

static void append_change(const struct profile *profile, const struct judge *judge,
                          const struct tally *tally, GString *out)
{
    struct change change = analysis_change(judge, tally);
    if (judge->by_share)
        g_string_append_printf(out, "%8.2f%% %8.2f%%", 100 * change.before, 100 * change.after);
    else
        g_string_append_printf(out, "%9s %9s",
                               text_of_weight(profile, tally->weight[SIDE_BEFORE]).text,
                               text_of_weight(profile, tally->weight[SIDE_AFTER]).text);
    g_string_append_printf(out, " %+7.2f%%%c ", 100 * (change.after - change.before),
                           change.is_real ? '*' : ' ');
}

static const char *verdict_word(const struct changed_function *row)
{
    const uint64_t *weight = row->cost->total.weight;
    if (row->verdict == NOISE)
        return "noise";
    if (row->verdict <= TOTAL_GREW)
        return weight[SIDE_BEFORE] ? "grew" : "new";
    return weight[SIDE_AFTER] ? "shrank" : "gone";
}

static void append_changes(const struct paths *paths, const GArray *functions, size_t rows,
                           GString *out)
{
    struct judge judge = analysis_judge(paths, functions);
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(struct changed_function));
    size_t real = 0;
    for (guint i = 0; i < functions->len; i++) {
        struct changed_function row =
            judge_function(&judge, &g_array_index(functions, struct function_cost, i));
        real += row.verdict != NOISE;
        g_array_append_val(changes, row);
    }
    g_array_sort(changes, compare_changes);

    if (real)
        g_string_append_printf(out,
                               "Changed by more than sampling noise (*): %zu of %u functions.\n",
                               real, functions->len);
    else
        g_string_append(out, "No function changed by more than sampling noise.\n");
    g_string_append_printf(out, "Changes are in percent of %s.\n\n",
                           judge.by_share ? "each profile" : "the total before");
    g_string_append_printf(out, "%19s %9s %8s %13s %9s %8s  function\n", "self before", "after",
                           "change", "total before", "after", "change");
    for (size_t i = 0; i < rows; i++) {
        const struct changed_function *row = &g_array_index(changes, struct changed_function, i);
        g_string_append_printf(out, "%-10s", verdict_word(row));
        append_change(paths->profile, &judge, &row->cost->self, out);
        append_change(paths->profile, &judge, &row->cost->total, g_string_append(out, "   "));
        append_name(paths->profile, row->cost->step, out);
        g_string_append_c(out, '\n');
    }
    append_left_out(functions->len - rows, out);
}

static void table_write(const struct profile *profile, struct sink *sink)
{
    GString *out = sink->text;
    g_autoptr(Paths) paths = paths_new(profile, PATHS_BY_FUNCTION);
    g_autoptr(GArray) functions = analysis_functions(paths);
    size_t rows = sink->rows ? MIN(sink->rows, functions->len) : functions->len;
    append_heading(profile, out);
    if (profile->comparison)
        append_changes(paths, functions, rows, out);
    else
        append_top(paths, functions, rows, out);
}

static void tree_write(const struct profile *profile, struct sink *sink)
{
    GString *out = sink->text;
    enum { DEEPEST_INDENT = 100 };
    g_autoptr(Paths) paths = paths_new(profile, PATHS_BY_FUNCTION);
    g_autoptr(GArray) functions = analysis_functions(paths);
    struct judge judge = analysis_judge(paths, functions);
    g_autoptr(GArray) nodes = analysis_tree(paths, TREE_WIDEST_FIRST, 0.005);

    append_heading(profile, out);
    if (profile->comparison)
        g_string_append_printf(out, "%9s %9s %8s", "before", "after", "change");
    else
        g_string_append_printf(out, "%17s", "total");
    g_string_append(out, "  calls of 0.5% or more\n");
    for (guint i = 0; i < nodes->len; i++) {
        const struct tree_node *node = &g_array_index(nodes, struct tree_node, i);
        if (profile->comparison)
            append_change(profile, &judge, &node->tally, out);
        else
            append_cost(paths, &node->tally, out);
        g_string_append_printf(out, "%*s", (int)MIN(node->level, DEEPEST_INDENT), "");
        if (node->level > DEEPEST_INDENT)
            g_string_append_printf(out, "[%u] ", node->level);
        append_name(profile, node->step, out);
        g_string_append(out, node->frame->inlined ? " [inlined]\n" : "\n");
    }
}

const struct profile_format table_format = {"table", ".txt", table_write,
                                            .shows_comparisons = true};

const struct profile_format tree_format = {"tree", ".tree", tree_write, .shows_comparisons = true};
