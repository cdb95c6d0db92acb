/* Rewrites samples in place. */
#include "profile/views/callers.h"

#include "profile/intake.h"
#include "profile/paths.h"
#include "profile/text.h"

struct inverter {
    struct profile *profile;
    bool *matches; /* by frame */
    GArray *frames;
};

static char *shown_name(const struct profile *profile, const struct profile_frame *frame)
{
    return g_strconcat(profile_string(profile, frame->function),
                       frame->kind == FRAME_KERNEL ? KERNEL_SUFFIX : "", NULL);
}

static bool *match_frames(const struct profile *profile, const GRegex *function)
{
    bool *matches = g_new(bool, interner_count(profile->frames));
    for (uint32_t id = 0; id < interner_count(profile->frames); id++) {
        const struct profile_frame *frame = profile_frame(profile, id);
        g_autofree char *name = shown_name(profile, frame);
        matches[id] = g_regex_match(function, name, 0, NULL) ||
                      g_regex_match(function, profile_string(profile, frame->function), 0, NULL);
    }
    return matches;
}

static void push_name(struct inverter *inverter, uint32_t name)
{
    uint32_t id = profile_intern_frame(inverter->profile, (struct profile_frame){.function = name});
    g_array_append_val(inverter->frames, id);
}

/* False if nothing in its stack matches. */
static bool invert_sample(struct inverter *inverter, struct profile_sample *sample)
{
    struct profile *profile = inverter->profile;
    struct profile_stack stack = profile_stack(profile, sample->stack);
    size_t match = 0;
    while (match < stack.depth && !inverter->matches[stack.frames[match]])
        match++;
    if (match == stack.depth)
        return false;
    struct profile_origin origin = *profile_origin(profile, sample->origin);
    GArray *frames = g_array_set_size(inverter->frames, 0);
    push_name(inverter, origin.process);
    if (sample->cut_reason)
        push_name(inverter, profile_intern(profile, TRUNCATED_NAME));
    for (size_t i = stack.depth; --i > match;)
        g_array_append_val(frames, stack.frames[i]);
    g_autofree char *name = shown_name(profile, profile_frame(profile, stack.frames[match]));
    origin.process = profile_intern(profile, name);
    sample->origin = profile_intern_origin(profile, origin);
    sample->stack = profile_intern_stack(profile, (uint32_t *)frames->data, frames->len);
    sample->cut_reason = 0;
    sample->off_cpu = false;
    return true;
}

bool callers_invert(struct profile *profile, const GRegex *function, GError **error)
{
    profile_keep_shown(profile);
    uint64_t whole = profile_totals(profile, false).weight;
    g_autofree bool *matches = match_frames(profile, function);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct inverter inverter = {profile, matches, frames};
    struct profile_sample *samples = (struct profile_sample *)profile->samples->data;
    size_t count = profile->samples->len, kept = 0;
    for (size_t i = 0; i < count; i++) {
        /* The marker has moved to the leaf, so the summary can no longer count whole stacks. */
        bool is_cut = samples[i].cut_reason;
        if (!invert_sample(&inverter, &samples[i]))
            continue;
        profile->ends_unknown |= is_cut;
        samples[kept++] = samples[i];
    }
    g_array_set_size(profile->samples, kept);
    g_array_set_size(profile->events, 0);
    if (count && !kept)
        return intake_refuse(error, "no function matches %s", g_regex_get_pattern(function));
    profile_note(profile, "callers of %s, which has %.2f%% of the profile",
                 g_regex_get_pattern(function),
                 100.0 * profile_totals(profile, false).weight / MAX(whole, 1));
    return true;
}
