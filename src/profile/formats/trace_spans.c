/* Pairs the ends of a trace's spans. See trace_spans.h. */
#include "profile/formats/trace_spans.h"

#include <inttypes.h>

/* A program that forgets to end its spans would otherwise make stacks without bound. */
enum { MAX_ENCLOSING = 64 };

struct open_span {
    struct profile_event begin;
    uint32_t stack;    /* with its name on top */
    uint64_t inner_ns; /* taken by the spans inside it */
};

struct trace_spans {
    struct profile *profile;
    struct intake *intake;
    bool weighs_time;
    GHashTable *nested;      /* by thread: a GArray of struct open_span */
    GHashTable *unnested;    /* by id: a struct open_span */
    GArray *closes;          /* their ends, which the file may have before their beginnings */
    GHashTable *name_frames; /* a set: the frames that stand for events' names */
    struct interner *keys;   /* a name, a stack and the enclosing span's stack... */
    GArray *stacks;          /* ...and for each, the sample's stack */
    uint64_t lone_ends;
};

struct trace_spans *trace_spans_new(struct profile *profile, struct intake *intake,
                                    bool weighs_time)
{
    struct trace_spans spans = {
        .profile = profile,
        .intake = intake,
        .weighs_time = weighs_time,
        .nested = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
        .unnested = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free),
        .closes = g_array_new(false, false, sizeof(struct profile_event)),
        .name_frames = g_hash_table_new(NULL, NULL),
        .keys = interner_new(),
        .stacks = g_array_new(false, false, sizeof(uint32_t)),
    };
    return g_memdup2(&spans, sizeof spans);
}

void trace_spans_free(struct trace_spans *spans)
{
    g_hash_table_unref(spans->nested);
    g_hash_table_unref(spans->unnested);
    g_array_unref(spans->closes);
    g_hash_table_unref(spans->name_frames);
    interner_free(spans->keys);
    g_array_unref(spans->stacks);
    g_free(spans);
}

/* The event's stack with its name on top. Each name in `enclosing` goes above the function that
 * began that span, or else above the last caller that the two stacks share. */
static uint32_t merge_stacks(struct trace_spans *spans, const struct profile_event *event,
                             uint32_t enclosing)
{
    struct profile *profile = spans->profile;
    g_autofree char *name = g_strdup_printf("[%s]", profile_string(profile, event->name));
    uint32_t name_frame = profile_intern_frame(
        profile, (struct profile_frame){.function = profile_intern(profile, name)});
    g_hash_table_add(spans->name_frames, GUINT_TO_POINTER(name_frame));

    struct profile_stack own = profile_stack(profile, event->stack);
    struct profile_stack outer = profile_stack(profile, enclosing);
    size_t room = own.depth + outer.depth + 1, at = room, left = own.depth;
    g_autofree uint32_t *frames = g_new(uint32_t, room);
    bool is_shared = true;
    for (size_t i = outer.depth; i--;) {
        if (g_hash_table_contains(spans->name_frames, GUINT_TO_POINTER(outer.frames[i]))) {
            frames[--at] = outer.frames[i];
            continue;
        }
        is_shared = is_shared && left &&
                    profile_frame(profile, outer.frames[i])->function ==
                        profile_frame(profile, own.frames[left - 1])->function;
        if (is_shared)
            frames[--at] = own.frames[--left];
    }
    while (left)
        frames[--at] = own.frames[--left];
    frames[--at] = name_frame;
    spans->intake->frames += room - at;
    return profile_intern_stack(profile, frames + at, room - at);
}

static struct open_span span_of(struct trace_spans *spans, struct profile_event event,
                                uint32_t enclosing)
{
    uint32_t key[] = {event.name, event.stack, enclosing};
    uint32_t id = interner_add(spans->keys, key, sizeof key);
    if (id == spans->stacks->len)
        g_array_append_vals(spans->stacks, &(uint32_t){merge_stacks(spans, &event, enclosing)}, 1);
    return (struct open_span){event, g_array_index(spans->stacks, uint32_t, id), 0};
}

static bool add_sample(struct trace_spans *spans, const struct open_span *span, uint64_t weight,
                       GError **error)
{
    profile_add(spans->profile, (struct profile_sample){.time_ns = span->begin.time_ns,
                                                        .count = 1,
                                                        .weight = weight,
                                                        .stack = span->stack,
                                                        .origin = span->begin.origin,
                                                        .cut_reason = span->begin.cut_reason});
    return intake_values(spans->intake, &(struct profile_value){1, weight}, 1, error);
}

static uint64_t length_of(const struct open_span *span, uint64_t end_ns)
{
    return end_ns - MIN(end_ns, span->begin.time_ns);
}

static bool weigh(struct trace_spans *spans, const struct open_span *span, uint64_t end_ns,
                  GError **error)
{
    uint64_t length = length_of(span, end_ns);
    return !spans->weighs_time ||
           add_sample(spans, span, length - MIN(length, span->inner_ns), error);
}

static struct open_span *innermost(GArray *nested)
{
    return nested->len ? &g_array_index(nested, struct open_span, nested->len - 1) : NULL;
}

static bool end_innermost(struct trace_spans *spans, GArray *nested, uint64_t end_ns,
                          GError **error)
{
    struct open_span span = *innermost(nested);
    g_array_set_size(nested, nested->len - 1);
    if (nested->len)
        innermost(nested)->inner_ns += length_of(&span, end_ns);
    return weigh(spans, &span, end_ns, error);
}

/* Adds the event that ends `span`, under its name. False if the trace lacks the span. */
static bool add_end(struct trace_spans *spans, const struct open_span *span,
                    struct profile_event end)
{
    spans->lone_ends += !span;
    if (span) {
        end.name = span->begin.name;
        g_array_append_val(spans->profile->events, end);
    }
    return span;
}

static GArray *nested_in_thread(struct trace_spans *spans, uint32_t origin)
{
    void *thread = GUINT_TO_POINTER(profile_origin(spans->profile, origin)->tid);
    GArray *nested = g_hash_table_lookup(spans->nested, thread);
    if (!nested)
        g_hash_table_insert(spans->nested, thread,
                            nested = g_array_new(false, false, sizeof(struct open_span)));
    return nested;
}

bool trace_spans_add(struct trace_spans *spans, struct profile_event event, GError **error)
{
    GArray *nested = nested_in_thread(spans, event.origin);
    if (event.phase == PROFILE_END)
        return !add_end(spans, innermost(nested), event) ||
               end_innermost(spans, nested, event.time_ns, error);
    g_array_append_val(event.phase == PROFILE_CLOSE ? spans->closes : spans->profile->events,
                       event);
    if (event.phase == PROFILE_CLOSE)
        return true;

    uint32_t enclosing = 0;
    if (spans->weighs_time && event.phase == PROFILE_BEGIN && nested->len)
        enclosing =
            g_array_index(nested, struct open_span, MIN(nested->len, MAX_ENCLOSING) - 1).stack;
    struct open_span span = span_of(spans, event, enclosing);
    if (event.phase == PROFILE_BEGIN)
        g_array_append_val(nested, span);
    if (event.phase == PROFILE_OPEN) {
        struct open_span *kept = g_memdup2(&span, sizeof span);
        g_hash_table_replace(spans->unnested, &kept->begin.operand, kept);
    }
    return intake_stack(spans->intake, 0, error) &&
           (spans->weighs_time || add_sample(spans, &span, 1, error));
}

bool trace_spans_finish(struct trace_spans *spans, GError **error)
{
    for (guint i = 0; i < spans->closes->len; i++) {
        struct profile_event end = g_array_index(spans->closes, struct profile_event, i);
        struct open_span *span = g_hash_table_lookup(spans->unnested, &end.operand);
        if (add_end(spans, span, end) && !weigh(spans, span, end.time_ns, error))
            return false;
        g_hash_table_remove(spans->unnested, &end.operand);
    }
    uint64_t end_ns = spans->profile->duration_ns;
    GHashTableIter each;
    g_hash_table_iter_init(&each, spans->unnested);
    for (void *span; g_hash_table_iter_next(&each, NULL, &span);)
        if (!weigh(spans, span, end_ns, error))
            return false;
    g_hash_table_iter_init(&each, spans->nested);
    for (void *nested; g_hash_table_iter_next(&each, NULL, &nested);)
        while (innermost(nested))
            if (!end_innermost(spans, nested, end_ns, error))
                return false;
    if (spans->lone_ends)
        profile_note(spans->profile,
                     "%" PRIu64 " spans began before the trace does, and are left out",
                     spans->lone_ends);
    return true;
}
