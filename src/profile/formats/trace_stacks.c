/* Names a trace's stacks, each distinct address once, from the files that have its build ids. */
#include "profile/formats/trace_stacks.h"

#include "image/build_id.h"
#include "report/stack_text.h"
#include "target/names.h"
#include "trace/format.h"

struct traced_module {
    struct trace_module head;
    struct bytes build_id;
    char *path;
    GArray *addresses; /* uint64_t, of its places */
    GArray *places;    /* uint32_t */
};

struct place {
    uint64_t address, module;
};

struct node {
    struct trace_node record;
    const struct node *caller;
    uint32_t place;
    bool is_named;
    struct named_stack named;
};

struct trace_stacks {
    struct profile *profile;
    GHashTable *modules, *nodes; /* by their numbers in the file */
    struct interner *places;
    uint32_t *chains; /* by place: its inlined calls, as a stack of the profile's */
};

static void free_module(void *data)
{
    struct traced_module *module = data;
    g_array_unref(module->addresses);
    g_array_unref(module->places);
    g_free(module->path);
    g_free(module);
}

struct trace_stacks *trace_stacks_new(struct profile *profile)
{
    struct trace_stacks *stacks = g_new(struct trace_stacks, 1);
    *stacks = (struct trace_stacks){profile, g_hash_table_new_full(NULL, NULL, NULL, free_module),
                                    g_hash_table_new_full(NULL, NULL, NULL, g_free), interner_new(),
                                    NULL};
    return stacks;
}

void trace_stacks_free(struct trace_stacks *stacks)
{
    g_hash_table_unref(stacks->modules);
    g_hash_table_unref(stacks->nodes);
    interner_free(stacks->places);
    g_free(stacks->chains);
    g_free(stacks);
}

static void *find(GHashTable *table, uint32_t number)
{
    return g_hash_table_lookup(table, GUINT_TO_POINTER(number));
}

bool trace_stacks_add_module(struct trace_stacks *stacks, struct bytes chunk)
{
    struct trace_module head;
    if (!bytes_copy(chunk, 0, &head, sizeof head) || !head.number ||
        find(stacks->modules, head.number))
        return false;
    struct bytes path = bytes_from(chunk, sizeof head + head.build_id_size);
    if (!path.data)
        return false;
    struct traced_module module = {head, bytes_slice(chunk, sizeof head, head.build_id_size),
                                   g_strndup((const char *)path.data, path.size),
                                   g_array_new(false, false, sizeof(uint64_t)),
                                   g_array_new(false, false, sizeof(uint32_t))};
    return g_hash_table_insert(stacks->modules, GUINT_TO_POINTER(head.number),
                               g_memdup2(&module, sizeof module));
}

/* Place 0 stands for all code outside any module. */
static uint32_t add_place(struct trace_stacks *stacks, struct traced_module *module, uint64_t word)
{
    uint32_t outside = interner_add(stacks->places, &(struct place){0}, sizeof(struct place));
    if (!module)
        return outside;
    struct place place = {frame_word_lookup_pc(word) - module->head.bias, module->head.number};
    uint32_t count = interner_count(stacks->places);
    uint32_t id = interner_add(stacks->places, &place, sizeof place);
    if (id == count) {
        g_array_append_val(module->addresses, place.address);
        g_array_append_val(module->places, id);
    }
    return id;
}

bool trace_stacks_add_nodes(struct trace_stacks *stacks, struct bytes chunk)
{
    struct node node = {0};
    for (size_t at = 0; bytes_copy(chunk, at, &node.record, sizeof node.record);
         at += sizeof node.record) {
        node.caller = find(stacks->nodes, node.record.caller);
        struct traced_module *module = find(stacks->modules, node.record.module);
        if (!node.record.id || find(stacks->nodes, node.record.id) ||
            (node.record.caller && !node.caller) || (node.record.module && !module))
            return false;
        uint64_t outer = node.caller && node.caller->caller ? node.caller->record.frame : 0;
        node.place = add_place(stacks, module, frame_word_to_name(node.record.frame, outer));
        g_hash_table_insert(stacks->nodes, GUINT_TO_POINTER(node.record.id),
                            g_memdup2(&node, sizeof node));
    }
    return chunk.size % sizeof node.record == 0;
}

uint32_t name_address(struct profile *profile, struct unspool_symbols *symbols, const char *path,
                      struct profile_frame frame, uint64_t address)
{
    struct unspool_location chain[SYMBOLS_MAX_CHAIN];
    g_autoptr(GStringChunk) made_up = g_string_chunk_new(64);
    size_t length = name_in_file(symbols, path, address, made_up, chain);
    uint32_t frames[SYMBOLS_MAX_CHAIN];
    for (size_t i = 0; i < length; i++) {
        frame.function = profile_intern(profile, chain[i].function);
        frame.file = profile_intern(profile, chain[i].file);
        frame.line = chain[i].line;
        frame.start_line = chain[i].start_line;
        frame.inlined = i + 1 < length;
        frames[i] = profile_intern_frame(profile, frame);
    }
    return profile_intern_stack(profile, frames, length);
}

static void name_module(G_GNUC_UNUSED void *number, void *value, void *context)
{
    struct traced_module *module = value;
    struct trace_stacks *stacks = context;
    const uint64_t *addresses = (const uint64_t *)module->addresses->data;
    const char *why;
    struct unspool_symbols *symbols = usp_symbols_open(
        &(struct symbols_origin){
            .fd = -1, .path = module->path, .build_id = module->build_id, .root_fd = -1},
        &why);
    if (symbols)
        unspool_symbols_prepare(symbols, addresses, module->addresses->len);
    else if (module->path[0] == '/')
        profile_note(stacks->profile, "%s has no names: %s", module->path, why);

    char build_id[BUILD_ID_TEXT_SIZE];
    usp_build_id_format(module->build_id, build_id);
    struct profile_frame frame = {
        .module = profile_intern_module(stacks->profile, module->path, build_id),
        .kind = module->head.is_program ? FRAME_PROGRAM : FRAME_LIBRARY};
    for (size_t i = 0; i < module->places->len; i++)
        stacks->chains[g_array_index(module->places, uint32_t, i)] =
            name_address(stacks->profile, symbols, module->path, frame, addresses[i]);
    if (symbols && unspool_symbols_problem(symbols))
        profile_note(stacks->profile, "%s", unspool_symbols_problem(symbols));
    unspool_symbols_close(symbols);
}

void trace_stacks_name(struct trace_stacks *stacks)
{
    struct profile *profile = stacks->profile;
    stacks->chains = g_new0(uint32_t, interner_count(stacks->places) + 1);
    uint32_t outside = profile_intern_frame(
        profile,
        (struct profile_frame){.function = profile_intern(profile, "[jit]"), .kind = FRAME_JIT});
    stacks->chains[0] = profile_intern_stack(profile, &outside, 1);
    g_hash_table_foreach(stacks->modules, name_module, stacks);
}

static bool name_stack(struct trace_stacks *stacks, struct node *leaf, struct intake *intake,
                       GError **error)
{
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    const struct node *node = leaf;
    for (; node->caller && frames->len <= MAX_DEPTH; node = node->caller) {
        struct profile_stack chain = profile_stack(stacks->profile, stacks->chains[node->place]);
        g_array_append_vals(frames, chain.frames, chain.depth);
    }
    if (!intake_stack(intake, frames->len, error))
        return false;
    leaf->named.stack =
        profile_intern_stack(stacks->profile, (uint32_t *)frames->data, frames->len);
    if (node->record.frame != UNSPOOL_END_WHOLE)
        leaf->named.cut_reason =
            profile_intern(stacks->profile, unspool_end_name(MIN(node->record.frame, UINT8_MAX)));
    return leaf->is_named = true;
}

bool trace_stacks_has(const struct trace_stacks *stacks, uint32_t id)
{
    return !id || find(stacks->nodes, id);
}

bool trace_stacks_get(struct trace_stacks *stacks, uint32_t id, struct intake *intake,
                      struct named_stack *named, GError **error)
{
    if (!id) {
        *named =
            (struct named_stack){0, profile_intern(stacks->profile, "too many distinct stacks")};
        return true;
    }
    struct node *node = find(stacks->nodes, id);
    if (!node)
        return intake_refuse(error, "the trace is damaged: an event has a stack that it lacks");
    if (!node->is_named && !name_stack(stacks, node, intake, error))
        return false;
    *named = node->named;
    return true;
}
