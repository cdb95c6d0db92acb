/* Groups samples by thread, and builds a prefix tree of their stacks. */
#include "profile/tracks.h"

#include "profile/stack_order.h"

enum { FIRST_MADE_UP_ID = 1 << 22 }; /* past any that Linux gives */

static void clear_track(void *track)
{
    g_ptr_array_unref(((struct track *)track)->samples);
}

static uint32_t track_of(GArray *tracks, struct interner *keys, const struct profile_origin *origin)
{
    uint32_t pid = origin->pid ? origin->pid : FIRST_MADE_UP_ID + origin->process;
    uint32_t key[] = {pid, origin->tid, origin->tid ? 0 : origin->thread};
    uint32_t id = interner_add(keys, key, sizeof key);
    if (id == tracks->len) {
        uint32_t made_up_tid = origin->thread ? 2 * FIRST_MADE_UP_ID + id : pid;
        struct track track = {pid, origin->tid ? origin->tid : made_up_tid,
                              .samples = g_ptr_array_new()};
        g_array_append_val(tracks, track);
    }
    return id;
}

GArray *tracks_new(const struct profile *profile)
{
    GArray *tracks = g_array_new(false, false, sizeof(struct track));
    g_array_set_clear_func(tracks, clear_track);
    g_autoptr(Interner) keys = interner_new();
    g_autofree GPtrArray **by_origin = g_new0(GPtrArray *, interner_count(profile->origins));
    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        if (!sample->count && !sample->weight)
            continue;
        if (!by_origin[sample->origin]) {
            uint32_t id = track_of(tracks, keys, profile_origin(profile, sample->origin));
            by_origin[sample->origin] = g_array_index(tracks, struct track, id).samples;
        }
        g_ptr_array_add(by_origin[sample->origin], (void *)sample);
    }
    for (guint i = 0; i < tracks->len; i++) {
        struct track *track = &g_array_index(tracks, struct track, i);
        g_ptr_array_sort(track->samples, profile_order_by_time);
        const struct profile_sample *last = track->samples->pdata[track->samples->len - 1];
        const struct profile_origin *origin = profile_origin(profile, last->origin);
        track->process = profile_string(profile, origin->process);
        track->thread = origin->thread ? profile_string(profile, origin->thread) : track->process;
    }
    return tracks;
}

/* Tells a stack from the same one cut short. */
static uint32_t key_of(const struct profile_sample *sample)
{
    return 2 * sample->stack + (sample->cut_reason != 0);
}

void stack_tree_init(struct stack_tree *tree, const struct profile *profile, const uint32_t *labels)
{
    *tree =
        (struct stack_tree){profile, labels, g_array_new(false, false, sizeof(struct stack_node)),
                            g_new0(int32_t, 2 * (size_t)stack_set_count(&profile->stacks)),
                            g_array_new(false, false, sizeof(uint32_t))};
}

void stack_tree_clear(struct stack_tree *tree)
{
    g_array_unref(tree->nodes);
    g_free(tree->leaves);
    g_array_unref(tree->keys);
}

/* `leaves` holds each leaf plus this, so that 0 can stand for a key that is not in the tree. */
enum { LEAF_BIAS = 2 };

int32_t stack_tree_leaf(const struct stack_tree *tree, const struct profile_sample *sample)
{
    return tree->leaves[key_of(sample)] - LEAF_BIAS;
}

/* Each distinct stack, with labels in place of its frames. `labelled` holds them. */
static GArray *list_stacks(struct stack_tree *tree, struct stack_set *labelled)
{
    const struct profile *profile = tree->profile;
    GArray *stacks = g_array_new(false, false, sizeof(struct keyed_stack));
    g_autoptr(GArray) scratch = g_array_new(false, false, sizeof(uint32_t));
    for (guint i = 0; i < tree->keys->len; i++) {
        uint32_t key = g_array_index(tree->keys, uint32_t, i);
        struct profile_stack stack = profile_stack(profile, key / 2);
        uint32_t *labels = (uint32_t *)g_array_set_size(scratch, stack.depth + key % 2)->data;
        for (size_t place = 0; place < scratch->len; place++) {
            uint32_t frame =
                place < stack.depth ? stack.frames[place] : interner_count(profile->frames);
            labels[place] = tree->labels ? tree->labels[frame] : frame;
        }
        uint32_t id = stack_set_add(labelled, labels, scratch->len);
        struct keyed_stack keyed = {stack_set_get(labelled, id), .key = key};
        g_array_append_val(stacks, keyed);
    }
    return stacks;
}

static void find_keys(struct stack_tree *tree, const struct track *tracks, size_t count)
{
    for (guint i = 0; i < tree->keys->len; i++)
        tree->leaves[g_array_index(tree->keys, uint32_t, i)] = 0;
    g_array_set_size(tree->keys, 0);
    for (size_t track = 0; track < count; track++) {
        for (guint i = 0; i < tracks[track].samples->len; i++) {
            uint32_t key = key_of(track_sample(&tracks[track], i));
            if (!tree->leaves[key])
                g_array_append_val(tree->keys, key);
            tree->leaves[key] = NO_NODE + LEAF_BIAS;
        }
    }
}

/* In sorted order, a stack's longest common root is the one that it has with its predecessor. */
void stack_tree_fill(struct stack_tree *tree, const struct track *tracks, size_t count)
{
    find_keys(tree, tracks, count);
    g_auto(StackSet) labelled = stack_set_new();
    g_autoptr(GArray) stacks = list_stacks(tree, &labelled);
    stack_order_sort((struct keyed_stack *)stacks->data, stacks->len);

    g_array_set_size(tree->nodes, 0);
    g_autoptr(GArray) branch = g_array_new(false, false, sizeof(int32_t)); /* nodes, by level */
    for (guint i = 0; i < stacks->len; i++) {
        struct keyed_stack keyed = g_array_index(stacks, struct keyed_stack, i);
        int32_t *nodes = (int32_t *)g_array_set_size(branch, keyed.stack.depth)->data;
        int32_t leaf = keyed.shared ? nodes[keyed.shared - 1] : NO_NODE;
        size_t first = tree->nodes->len;
        g_array_set_size(tree->nodes, first + keyed.stack.depth - keyed.shared);
        for (size_t level = keyed.shared; level < keyed.stack.depth; level++) {
            g_array_index(tree->nodes, struct stack_node, first) =
                (struct stack_node){stack_at_level(keyed.stack, level), leaf};
            leaf = nodes[level] = first++;
        }
        tree->leaves[keyed.key] = leaf + LEAF_BIAS;
    }
}
