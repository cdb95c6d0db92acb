/* The dictionary of frames and stacks, and how their keys are made. */
#include "store/names.h"

#include <string.h>
#include <xxhash.h>

struct names *names_new(void)
{
    struct names *names = g_new0(struct names, 1);
    names->frames = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    names->stacks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    names->text = interner_new();
    return names;
}

void names_free(struct names *names)
{
    if (!names)
        return;
    g_hash_table_unref(names->frames);
    g_hash_table_unref(names->stacks);
    interner_free(names->text);
    g_free(names);
}

static const char *keep_text(struct names *names, const char *text)
{
    return interner_value(names->text, interner_add(names->text, text, strlen(text)));
}

void names_add_frame(struct names *names, const struct named_frame *frame)
{
    if (names_frame(names, frame->key))
        return;
    struct named_frame *copy = g_memdup2(frame, sizeof *frame);
    copy->function = keep_text(names, frame->function);
    copy->file = keep_text(names, frame->file);
    copy->module = keep_text(names, frame->module);
    g_hash_table_insert(names->frames, KEY(frame->key), copy);
    names->bytes += sizeof *copy + strlen(frame->function);
}

void names_add_stack(struct names *names, const struct named_stack *stack)
{
    if (names_stack(names, stack->key))
        return;
    size_t frames_size = stack->depth * sizeof *stack->frames;
    struct named_stack *copy = g_malloc(sizeof *copy + frames_size);
    *copy = *stack;
    copy->process = keep_text(names, stack->process);
    copy->cut_reason = keep_text(names, stack->cut_reason);
    copy->frames = frames_size ? memcpy(copy + 1, stack->frames, frames_size) : NULL;
    g_hash_table_insert(names->stacks, KEY(stack->key), copy);
    names->bytes += sizeof *copy + frames_size;
}

const struct named_frame *names_frame(const struct names *names, uint64_t key)
{
    return g_hash_table_lookup(names->frames, KEY(key));
}

const struct named_stack *names_stack(const struct names *names, uint64_t key)
{
    return g_hash_table_lookup(names->stacks, KEY(key));
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static uint64_t add_profile_frame(struct names *names, const struct profile *profile, uint32_t id)
{
    const struct profile_frame *source = profile_frame(profile, id);
    struct named_frame frame = {
        .function = profile_string(profile, source->function),
        .file = profile_string(profile, source->file),
        .module = profile_string(profile, profile_module(profile, source->module)->path),
        .kind = source->kind,
        .inlined = source->inlined,
    };
    uint64_t seed = 2 * frame.kind + frame.inlined;
    frame.key = hash_text(frame.function, hash_text(frame.file, hash_text(frame.module, seed)));
    names_add_frame(names, &frame);
    return frame.key;
}

uint64_t *names_add_profile(struct names *names, const struct profile *profile)
{
    g_autofree uint64_t *frame_keys = g_new0(uint64_t, interner_count(profile->frames));
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint64_t));
    uint64_t *stack_keys = g_new(uint64_t, profile->samples->len);
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        struct profile_stack source = profile_stack(profile, sample->stack);
        g_array_set_size(frames, source.depth);
        for (size_t level = 0; level < source.depth; level++) {
            uint32_t id = source.frames[level];
            if (!frame_keys[id])
                frame_keys[id] = add_profile_frame(names, profile, id);
            g_array_index(frames, uint64_t, level) = frame_keys[id];
        }
        struct named_stack stack = {
            .process = profile_string(profile, profile_origin(profile, sample->origin)->process),
            .cut_reason = profile_string(profile, sample->cut_reason),
            .depth = source.depth,
            .frames = (const uint64_t *)frames->data,
        };
        stack.key = XXH3_64bits_withSeed(stack.frames, stack.depth * sizeof *stack.frames,
                                         hash_text(stack.process, hash_text(stack.cut_reason, 0)));
        names_add_stack(names, &stack);
        stack_keys[i] = stack.key;
    }
    return stack_keys;
}
