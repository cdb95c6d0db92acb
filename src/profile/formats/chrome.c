/* The Chrome trace format: an execution trace's events or, if there are none, the samples.
 *
 * The format's own `stackFrames` would be smaller, but Perfetto and DevTools skip it. So an event
 * has its stack in its arguments, and samples are written as Chrome writes them, which they all
 * read: for each thread, a tree of calls and a list of leaves.
 *
 * That list is written twice. DevTools and speedscope draw each sample until the next, so theirs
 * has
 * "(idle)" in the gaps. Perfetto counts samples, so its own has none. It skips a chunk that has a
 * `startTime`, and reads a sample event of any name, where the others read only "ProfileChunk".
 */
#include <math.h>

#include "profile/format.h"
#include "profile/paths.h"
#include "profile/short_name.h"
#include "profile/text.h"
#include "profile/tracks.h"

enum {
    /* A browser's strings end at twice this. From here on, a stack is written only once. */
    STACK_TEXT_BUDGET = 256 << 20,
    CHUNK_SIZE = 10000,   /* nodes or samples in one event */
    MOST_TICKS = 1 << 20, /* that long samples are split into, in all */
    UNTIMED_TICK_NS = 1000000,
};

/* The first nodes of each tree. Viewers know these two by name, and show neither. */
enum { ROOT_ID = 1, IDLE_ID, FIRST_ID };

struct chrome {
    const struct profile *profile;
    struct sink *sink;
    GString *out;
    bool has_events;
    size_t stack_bytes;
    uint32_t dither;
    int64_t first_id; /* of this thread's nodes: the Firefox Profiler mixes up any that repeat */
};

static void start_event(struct chrome *chrome, const char *phase, const char *name, uint32_t pid,
                        uint32_t tid)
{
    GString *out = chrome->out;
    sink_drain(chrome->sink);
    g_string_append(out, chrome->has_events ? ",\n{\"ph\":\"" : "\n{\"ph\":\"");
    chrome->has_events = true;
    g_string_append(g_string_append(g_string_append(out, phase), "\",\"name\":"), name);
    text_append_integer(g_string_append(out, ",\"pid\":"), pid);
    text_append_integer(g_string_append(out, ",\"tid\":"), tid);
}

static void add_names(struct chrome *chrome, uint32_t pid, uint32_t tid, const char *process,
                      const char *thread)
{
    const char *names[][2] = {{"\"process_name\"", process}, {"\"thread_name\"", thread}};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        start_event(chrome, "M", names[i][0], pid, tid);
        g_string_append(chrome->out, ",\"cat\":\"__metadata\",\"ts\":0,\"args\":{\"name\":");
        text_append_json(chrome->out, names[i][1]);
        g_string_append(chrome->out, "}}");
    }
}

/* A string of the profile's as JSON, made once. */
static const char *json_of(const struct profile *profile, GPtrArray *known, uint32_t string)
{
    if (!known->pdata[string]) {
        GString *text = g_string_new(NULL);
        text_append_json(text, profile_string(profile, string));
        known->pdata[string] = g_string_free(text, false);
    }
    return known->pdata[string];
}

static char *stack_text(const struct profile *profile, uint32_t id)
{
    GString *text = g_string_new("[");
    g_autoptr(GString) label = g_string_new(NULL);
    struct profile_stack stack = profile_stack(profile, id);
    for (size_t i = 0; i < stack.depth; i++) {
        const struct profile_frame *frame = profile_frame(profile, stack.frames[i]);
        g_string_assign(label, profile_string(profile, frame->function));
        if (frame->file && frame->line)
            g_string_append_printf(label, " (%s:%u)",
                                   text_basename(profile_string(profile, frame->file)),
                                   frame->line);
        text_append_json(g_string_append(text, i ? "," : ""), label->str);
    }
    return g_string_free(g_string_append_c(text, ']'), false);
}

/* `texts` has each stack that was written before. */
static void add_arguments(struct chrome *chrome, const struct profile_event *event,
                          GPtrArray *texts)
{
    /* Viewers merge the arguments of a span's two ends. */
    const char *prefix = event->phase == PROFILE_END || event->phase == PROFILE_CLOSE ? "end_" : "";
    GString *out = chrome->out;
    g_string_append(g_string_append(g_string_append(out, ",\"args\":{\""), prefix), "stack_id\":");
    text_append_integer(out, event->stack);
    void **text = &texts->pdata[event->stack];
    if (!*text || chrome->stack_bytes < STACK_TEXT_BUDGET) {
        *text = *text ? *text : stack_text(chrome->profile, event->stack);
        g_string_append(g_string_append(g_string_append(out, ",\""), prefix), "stack\":");
        g_string_append(out, *text);
        chrome->stack_bytes += strlen(*text);
    }
    if (event->phase == PROFILE_NUMBER)
        g_string_append_printf(out, ",\"number\":%" G_GINT64_FORMAT, (gint64)event->operand);
    if (event->cut_reason) {
        g_string_append_printf(out, ",\"%struncated\":", prefix);
        text_append_json(out, profile_string(chrome->profile, event->cut_reason));
    }
    g_string_append(out, "}}");
}

static GPtrArray *texts_new(size_t count)
{
    GPtrArray *texts = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_set_size(texts, count);
    return texts;
}

static void add_events(struct chrome *chrome)
{
    static const char *const phases[] = {
        [PROFILE_BEGIN] = "B", [PROFILE_END] = "E",     [PROFILE_OPEN] = "b",
        [PROFILE_CLOSE] = "e", [PROFILE_INSTANT] = "i", [PROFILE_NUMBER] = "i"};
    const struct profile *profile = chrome->profile;
    for (uint32_t id = 1; id < interner_count(profile->origins); id++) {
        const struct profile_origin *origin = profile_origin(profile, id);
        add_names(chrome, origin->pid, origin->tid, profile_string(profile, origin->process),
                  profile_string(profile, origin->thread));
    }
    g_autoptr(GPtrArray) names = texts_new(interner_count(profile->strings));
    g_autoptr(GPtrArray) stacks = texts_new(stack_set_count(&profile->stacks));
    GString *out = chrome->out;
    for (guint i = 0; i < profile->events->len; i++) {
        const struct profile_event *event =
            &g_array_index(profile->events, struct profile_event, i);
        const struct profile_origin *origin = profile_origin(profile, event->origin);
        start_event(chrome, phases[event->phase], json_of(profile, names, event->name), origin->pid,
                    origin->tid);
        /* Microseconds. The leading 1 keeps the fraction's zeros, and becomes the point. */
        text_append_integer(g_string_append(out, ",\"ts\":"), event->time_ns / 1000);
        text_append_integer(out, 1000 + event->time_ns % 1000);
        out->str[out->len - 4] = '.';
        if (event->phase == PROFILE_OPEN || event->phase == PROFILE_CLOSE)
            text_append_integer(g_string_append(out, ",\"cat\":\"span\",\"id\":"), event->operand);
        if (event->phase == PROFILE_INSTANT || event->phase == PROFILE_NUMBER)
            g_string_append(out, ",\"s\":\"t\"");
        add_arguments(chrome, event, stacks);
    }
}

/* Interns the JSON that ends a node. Every node repeats its name, so that is the short one. */
static uint32_t add_call_frame(struct interner *call_frames, const char *function,
                               const char *suffix, const char *file)
{
    g_autofree char *shorter = short_name(function);
    g_autofree char *name = g_strconcat(shorter, suffix, NULL);
    g_autoptr(GString) text = g_string_new(",\"callFrame\":{\"functionName\":");
    text_append_json(text, name);
    if (*file)
        text_append_json(g_string_append(text, ",\"url\":"), file);
    g_string_append(text, "}}");
    return interner_add(call_frames, text->str, text->len);
}

/* The labels of a stack tree, which are ids in `call_frames`. The caller frees them. */
static uint32_t *label_frames(const struct profile *profile, struct interner *call_frames)
{
    uint32_t count = interner_count(profile->frames), *labels = g_new(uint32_t, count + 1);
    for (uint32_t id = 0; id < count; id++) {
        const struct profile_frame *frame = profile_frame(profile, id);
        labels[id] = add_call_frame(
            call_frames, profile_string(profile, frame->function),
            frame->kind == FRAME_KERNEL ? KERNEL_SUFFIX : "",
            profile_string(profile, frame->kind == FRAME_INTERPRETED ? frame->file : 0));
    }
    labels[count] = add_call_frame(call_frames, TRUNCATED_NAME, "", "");
    return labels;
}

/* Leaves the event open inside its data. */
static void start_profile_event(struct chrome *chrome, const char *name, const struct track *track)
{
    start_event(chrome, "P", name, track->pid, track->tid);
    g_string_append_printf(chrome->out,
                           ",\"cat\":\"disabled-by-default-v8.cpu_profiler\",\"ts\":0,"
                           "\"id\":\"0x%x\",\"args\":{\"data\":{",
                           track->tid);
}

static int64_t node_id(const struct chrome *chrome, int32_t node)
{
    return node == NO_NODE ? ROOT_ID : chrome->first_id + node;
}

static void add_nodes(struct chrome *chrome, const struct track *track, const GArray *nodes,
                      const struct interner *call_frames)
{
    GString *out = chrome->out;
    for (guint first = 0; first == 0 || first < nodes->len; first += CHUNK_SIZE) {
        start_profile_event(chrome, "\"ProfileChunk\"", track);
        g_string_append(out, "\"cpuProfile\":{\"nodes\":[");
        if (first == 0)
            g_string_append_printf(
                out,
                "{\"id\":%d,\"callFrame\":{\"functionName\":\"(root)\"}},"
                "{\"id\":%d,\"parent\":%d,\"callFrame\":{\"functionName\":\"(idle)\"}}",
                ROOT_ID, IDLE_ID, ROOT_ID);
        for (guint i = first; i < MIN(first + CHUNK_SIZE, nodes->len); i++) {
            struct stack_node node = g_array_index(nodes, struct stack_node, i);
            g_string_append(out, i > first || first == 0 ? ",{\"id\":" : "{\"id\":");
            text_append_integer(out, node_id(chrome, i));
            text_append_integer(g_string_append(out, ",\"parent\":"), node_id(chrome, node.parent));
            g_string_append_len(out, interner_value(call_frames, node.label),
                                interner_size(call_frames, node.label));
        }
        g_string_append(out, "],\"samples\":[]},\"timeDeltas\":[]}}}");
    }
}

/* Samples have no weights here: some viewers take their lengths, and others count them. So a long
 * one is split into ticks of about this weight. */
static double tick_weight(const struct profile *profile)
{
    struct profile_totals totals = profile_totals(profile, false);
    double usual = profile->period ? profile->period : totals.weight / MAX(totals.count, 1);
    return ceil(MAX(MAX(usual, 1), (double)totals.weight / MOST_TICKS));
}

/* One thread's samples that are not written yet. */
struct ticks {
    GString *leaves, *gaps_us;
    size_t count;
    int64_t last_us;
    bool are_counted; /* Perfetto's list */
};

static void flush_ticks(struct chrome *chrome, const struct track *track, struct ticks *ticks)
{
    start_profile_event(chrome, ticks->are_counted ? "\"CountedSamples\"" : "\"ProfileChunk\"",
                        track);
    g_string_append(chrome->out, ticks->are_counted ? "" : "\"startTime\":0,");
    g_string_append_printf(chrome->out, "\"cpuProfile\":{\"samples\":[%s]},\"timeDeltas\":[%s]}}}",
                           ticks->leaves->str, ticks->gaps_us->str);
    *ticks =
        (struct ticks){g_string_truncate(ticks->leaves, 0), g_string_truncate(ticks->gaps_us, 0), 0,
                       ticks->last_us, ticks->are_counted};
}

static void add_tick(struct chrome *chrome, const struct track *track, struct ticks *ticks,
                     int64_t leaf, double time_ns)
{
    if (ticks->count == CHUNK_SIZE)
        flush_ticks(chrome, track, ticks);
    if (ticks->count++) {
        g_string_append_c(ticks->leaves, ',');
        g_string_append_c(ticks->gaps_us, ',');
    }
    int64_t time_us = (time_ns + 500) / 1000;
    text_append_integer(ticks->leaves, leaf);
    text_append_integer(ticks->gaps_us, time_us - ticks->last_us);
    ticks->last_us = time_us;
}

/* DevTools shows only the time between the first and the last event that is not at 0. */
static void add_bound(struct chrome *chrome, const struct track *track, const char *name,
                      int64_t time_us)
{
    start_event(chrome, "I", name, track->pid, track->tid);
    g_string_append(chrome->out, ",\"cat\":\"unspool\",\"s\":\"t\",\"args\":{},\"ts\":");
    text_append_integer(chrome->out, MAX(time_us, 1));
    g_string_append_c(chrome->out, '}');
}

/* Rounds up or down without bias, so that many short waits count for what they add up to. */
static size_t dithered(struct chrome *chrome, double ticks)
{
    chrome->dither += 0x9e3779b9; /* the golden ratio, which no pattern of waits keeps step with */
    return ticks + chrome->dither / 0x1p32;
}

/* Each sample starts where the last one ended, unless the thread was idle for a tick or more. */
static void add_ticks(struct chrome *chrome, const struct track *track,
                      const struct stack_tree *tree, double tick, bool are_counted)
{
    g_autoptr(GString) leaves = g_string_new(NULL);
    g_autoptr(GString) gaps_us = g_string_new(NULL);
    struct ticks ticks = {leaves, gaps_us, 0, 0, are_counted};
    double scale = profile_weighs_time(chrome->profile) ? 1 : UNTIMED_TICK_NS / tick, now_ns = 0;
    for (guint i = 0; i < track->samples->len; i++) {
        const struct profile_sample *sample = track_sample(track, i);
        if (chrome->profile->timed && sample->time_ns >= now_ns + scale * tick) {
            if (i > 0 && !are_counted)
                add_tick(chrome, track, &ticks, IDLE_ID, now_ns);
            now_ns = sample->time_ns;
        }
        if (i == 0 && !are_counted)
            add_bound(chrome, track, "\"first sample\"", llround(now_ns / 1000));
        int32_t leaf = stack_tree_leaf(tree, sample);
        double length_ns = scale * sample->weight;
        size_t pieces = are_counted ? dithered(chrome, sample->weight / tick)
                                    : MAX(sample->weight / tick + 0.5, 1);
        for (size_t piece = 0; piece < pieces; piece++)
            add_tick(chrome, track, &ticks, node_id(chrome, leaf),
                     now_ns + length_ns * piece / pieces);
        now_ns += length_ns;
    }
    if (!are_counted)
        add_tick(chrome, track, &ticks, IDLE_ID, now_ns);
    flush_ticks(chrome, track, &ticks);
    if (!are_counted)
        add_bound(chrome, track, "\"last sample\"", ticks.last_us);
}

/* The format has only time, so any other measure states its scale. */
static char *thread_title(const struct profile *profile, const struct track *track, double tick)
{
    if (profile_weighs_time(profile))
        return g_strdup(track->thread);
    return g_strdup_printf("%s (not time: 1 ms stands for %s of %s)", track->thread,
                           text_of_weight(profile, tick).text,
                           profile_string(profile, profile->measure));
}

static void add_samples(struct chrome *chrome)
{
    g_autoptr(Interner) call_frames = interner_new();
    g_autofree uint32_t *labels = label_frames(chrome->profile, call_frames);
    g_autoptr(GArray) tracks = tracks_new(chrome->profile);
    double tick = tick_weight(chrome->profile);
    struct stack_tree tree;
    stack_tree_init(&tree, chrome->profile, labels);
    for (guint i = 0; i < tracks->len; i++) {
        const struct track *track = &g_array_index(tracks, struct track, i);
        g_autofree char *thread = thread_title(chrome->profile, track, tick);
        add_names(chrome, track->pid, track->tid, track->process, thread);
        start_profile_event(chrome, "\"Profile\"", track);
        g_string_append(chrome->out, "\"startTime\":0}}}");
        stack_tree_fill(&tree, track, 1);
        add_nodes(chrome, track, tree.nodes, call_frames);
        add_ticks(chrome, track, &tree, tick, false);
        add_ticks(chrome, track, &tree, tick, true);
        chrome->first_id += tree.nodes->len;
    }
    stack_tree_clear(&tree);
}

static void chrome_write(const struct profile *profile, struct sink *sink)
{
    GString *out = sink->text;
    struct chrome chrome = {.profile = profile, .sink = sink, .out = out, .first_id = FIRST_ID};
    g_string_append(out, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    if (profile->events->len)
        add_events(&chrome);
    else
        add_samples(&chrome);
    text_append_integer(g_string_append(out, "\n],\"otherData\":{\"lost\":"), profile->lost);
    if (chrome.stack_bytes >= STACK_TEXT_BUDGET)
        g_string_append(out, ",\"stacks\":\"past 256 MiB, a repeated one has only its stack_id\"");
    g_string_append(out, ",\"notes\":[");
    for (size_t i = 0; i < profile->notes->len; i++)
        text_append_json(g_string_append(out, i ? "," : ""),
                         profile_string(profile, g_array_index(profile->notes, uint32_t, i)));
    g_string_append(out, "]}}\n");
}

const struct profile_format chrome_format = {"chrome", ".json", .write = chrome_write};
