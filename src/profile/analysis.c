/* Function costs, the call tree and the test for noise. Nothing recurses: stacks can be deep. */
#include "profile/analysis.h"

#include "profile/measures.h"

GArray *analysis_functions(const struct paths *paths)
{
    g_autofree struct function_cost *costs = g_new0(struct function_cost, paths->steps->len);
    g_autofree guint *last_seen_on = g_new0(guint, paths->steps->len);
    for (guint i = 0; i < paths->list->len; i++) {
        const struct path *path = paths_at(paths, i);
        uint32_t first = path->length - profile_stack(paths->profile, path->stack).depth;
        bool has_frames = first < path->length;
        for (uint32_t level = first; level < path->length; level++) {
            uint32_t step = path->steps[level];
            if (last_seen_on[step] != i + 1)
                tally_add(&costs[step].total, &path->tally);
            last_seen_on[step] = i + 1;
        }
        uint32_t leaf = path->steps[has_frames ? path->length - 1 : 0];
        tally_add(&costs[leaf].self, &path->tally);
        if (!has_frames)
            tally_add(&costs[leaf].total, &path->tally);
    }

    GArray *functions = g_array_new(false, false, sizeof(struct function_cost));
    for (guint step = 0; step < paths->steps->len; step++) {
        costs[step].step = paths_step(paths, step);
        if (costs[step].total.weight[SIDE_AFTER] || costs[step].total.weight[SIDE_BEFORE])
            g_array_append_val(functions, costs[step]);
    }
    return functions;
}

static struct sides sides_of(const struct tally *tally)
{
    return (struct sides){tally->weight[SIDE_AFTER], tally->weight[SIDE_BEFORE],
                          tally->variance[SIDE_AFTER], tally->variance[SIDE_BEFORE]};
}

/* The node for the run of paths from `first` that take the same step at `level`. */
static struct tree_node node_at(const struct paths *paths, uint32_t level, uint32_t first,
                                uint32_t end)
{
    const struct path *heaviest = paths_at(paths, first);
    uint32_t step = heaviest->steps[level];
    struct tree_node node = {
        .step = paths_step(paths, step), .level = level, .first_path = first, .end_path = first};
    while (node.end_path < end && paths_at(paths, node.end_path)->steps[level] == step) {
        const struct path *path = paths_at(paths, node.end_path++);
        tally_add(&node.tally, &path->tally);
        if (path->stack_weight > heaviest->stack_weight)
            heaviest = path;
    }
    node.width = box_width(sides_of(&node.tally), sides_of(&paths->total),
                           paths->profile->comparison == PROFILE_COMPARE_SHARE);
    node.frame = &node.step->frame;
    if (node.step->role == STEP_FUNCTION) {
        const uint32_t *frames = profile_stack(paths->profile, heaviest->stack).frames;
        node.frame = profile_frame(paths->profile, frames[heaviest->length - 1 - level]);
    }
    return node;
}

static int compare_widest_first(const void *left, const void *right)
{
    const struct tree_node *a = left, *b = right;
    return (a->width < b->width) - (a->width > b->width);
}

static void find_children(const struct paths *paths, const struct tree_node *parent, uint32_t level,
                          GArray *children)
{
    g_array_set_size(children, 0);
    uint32_t next = parent->first_path;
    if (next < parent->end_path && paths_at(paths, next)->length == level)
        next++; /* the path that ends at the parent */
    for (double left = parent->left; next < parent->end_path;) {
        struct tree_node child = node_at(paths, level, next, parent->end_path);
        child.left = left;
        left += child.width;
        next = child.end_path;
        g_array_append_val(children, child);
    }
}

GArray *analysis_tree(struct paths *paths, enum tree_order order, double least_width)
{
    paths_sort(paths);
    GArray *nodes = g_array_new(false, false, sizeof(struct tree_node));
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof(struct tree_node));
    g_autoptr(GArray) children = g_array_new(false, false, sizeof(struct tree_node));
    struct tree_node node = {.end_path = paths->list->len};
    for (uint32_t level = 0;; level = node.level + 1) {
        find_children(paths, &node, level, children);
        if (order == TREE_WIDEST_FIRST)
            g_array_sort(children, compare_widest_first);
        for (guint i = children->len; i-- > 0;)
            if (g_array_index(children, struct tree_node, i).width >= least_width)
                g_array_append_val(pending, g_array_index(children, struct tree_node, i));
        if (pending->len == 0)
            return nodes;
        node = g_array_index(pending, struct tree_node, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        g_array_append_val(nodes, node);
    }
}

struct judge analysis_judge(const struct paths *paths, const GArray *functions)
{
    double candidates = 0;
    for (guint i = 0; i < functions->len; i++) {
        const uint64_t *count = g_array_index(functions, struct function_cost, i).total.count;
        candidates += is_candidate(count[SIDE_AFTER] + count[SIDE_BEFORE]);
    }
    return (struct judge){paths->total, paths->profile->comparison == PROFILE_COMPARE_SHARE,
                          noise_threshold(candidates)};
}

struct change analysis_change(const struct judge *judge, const struct tally *tally)
{
    struct sides part = sides_of(tally), whole = sides_of(&judge->total);
    double before = ratio(part.before, whole.before);
    double after = ratio(part.after, after_base(whole, judge->by_share));
    double limit = judge->threshold * noise(part, whole, judge->by_share);
    return (struct change){before, after, fabs(after - before) > limit};
}

double analysis_largest_growth(const struct profile *comparison, const char **name)
{
    g_autoptr(Paths) paths = paths_new(comparison, PATHS_BY_FUNCTION);
    g_autoptr(GArray) functions = analysis_functions(paths);
    struct judge judge = analysis_judge(paths, functions);
    double largest = 0;
    /* Self comes first, so that a tie names the function at fault rather than its callers. */
    for (int by_total = 0; by_total < 2; by_total++) {
        for (guint i = 0; i < functions->len; i++) {
            const struct function_cost *cost = &g_array_index(functions, struct function_cost, i);
            struct change change = analysis_change(&judge, by_total ? &cost->total : &cost->self);
            if (change.is_real && change.after - change.before > largest) {
                largest = change.after - change.before;
                *name = cost->step->name;
            }
        }
    }
    return largest;
}
