/* Function costs, the call tree and changes. Nothing recurses: stacks can be deep. */
#include "profile/analysis.h"

#include "profile/noise.h"

/* A process has a row if it is a leaf, or if a comparison has several. The first field of folded
 * text is read as the process, but is often a function. */
static bool is_listed(const struct paths *paths, const struct function_cost *cost)
{
    const uint64_t *total = cost->total.weight, *self = cost->self.weight;
    const uint64_t *all = paths->total.weight;
    if (!total[SIDE_AFTER] && !total[SIDE_BEFORE])
        return false;
    if (cost->step->role != STEP_PROCESS || self[SIDE_AFTER] || self[SIDE_BEFORE])
        return true;
    return paths->profile->comparison &&
           (total[SIDE_AFTER] < all[SIDE_AFTER] || total[SIDE_BEFORE] < all[SIDE_BEFORE]);
}

GArray *analysis_functions(const struct paths *paths)
{
    g_autofree struct function_cost *costs = g_new0(struct function_cost, paths->steps->len);
    g_autofree guint *last_seen_on = g_new0(guint, paths->steps->len);
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint32_t));
    for (guint i = 0; i < paths->list->len; i++) {
        const struct path *path = paths_at(paths, i);
        struct profile_stack steps = stack_flatten(path->steps, scratch);
        size_t frames = stack_set_get(&paths->profile->stacks, path->stack).depth;
        for (size_t place = 0; place < frames; place++) {
            uint32_t step = steps.frames[place];
            if (last_seen_on[step] != i + 1)
                tally_add(&costs[step].total, &path->tally);
            last_seen_on[step] = i + 1;
        }
        uint32_t process = steps.frames[steps.depth - 1];
        tally_add(&costs[frames ? steps.frames[0] : process].self, &path->tally);
        tally_add(&costs[process].total, &path->tally);
    }

    GArray *functions = g_array_new(false, false, sizeof(struct function_cost));
    for (guint step = 0; step < paths->steps->len; step++) {
        costs[step].step = paths_step(paths, step);
        if (is_listed(paths, &costs[step]))
            g_array_append_val(functions, costs[step]);
    }
    return functions;
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

/* As a share of the whole. Both sides count, so that a function that vanished is still drawn. */
static double box_width(const struct paths *paths, const uint64_t weight[2])
{
    double after = weight[SIDE_AFTER], all_after = paths->total.weight[SIDE_AFTER];
    double before = weight[SIDE_BEFORE], all_before = paths->total.weight[SIDE_BEFORE];
    if (paths->profile->comparison == PROFILE_COMPARE_SHARE)
        return (ratio(after, all_after) + ratio(before, all_before)) / 2;
    return ratio(after + before, all_after + all_before);
}

/* The node for the consecutive paths from `first` that have the same step at `level`. */
static struct tree_node node_at(const struct paths *paths, uint32_t level, uint32_t first,
                                uint32_t end)
{
    const struct path *heaviest = paths_at(paths, first);
    uint32_t step = stack_at_level(heaviest->steps, level);
    struct tree_node node = {
        .step = paths_step(paths, step), .level = level, .first_path = first, .end_path = first};
    while (node.end_path < end &&
           stack_at_level(paths_at(paths, node.end_path)->steps, level) == step) {
        const struct path *path = paths_at(paths, node.end_path++);
        tally_add(&node.tally, &path->tally);
        if (path->stack_weight > heaviest->stack_weight)
            heaviest = path;
    }
    node.width = box_width(paths, node.tally.weight);
    node.frame = &node.step->frame;
    if (node.step->role == STEP_FUNCTION) {
        struct shared_stack stack = stack_set_get(&paths->profile->stacks, heaviest->stack);
        size_t above_frames = heaviest->steps.depth - stack.depth;
        node.frame = profile_frame(paths->profile, stack_at_level(stack, level - above_frames));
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
    if (next < parent->end_path && paths_at(paths, next)->steps.depth == level)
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
    size_t tests = 0;
    for (guint i = 0; i < functions->len; i++)
        tests += noise_is_testable(&g_array_index(functions, struct function_cost, i).total);
    return (struct judge){paths->total, paths->profile->comparison == PROFILE_COMPARE_SHARE,
                          noise_threshold(tests)};
}

struct change analysis_change(const struct judge *judge, const struct tally *tally)
{
    const uint64_t *all = judge->total.weight;
    return (struct change){
        ratio(tally->weight[SIDE_BEFORE], all[SIDE_BEFORE]),
        ratio(tally->weight[SIDE_AFTER], all[judge->by_share ? SIDE_AFTER : SIDE_BEFORE]),
        noise_statistic(tally, &judge->total, judge->by_share) > judge->threshold};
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
