/* Reads a trace file in two passes: first its stacks and its clock's rate, then its events. */
#include <inttypes.h>

#include "profile/format.h"
#include "profile/formats/trace_stacks.h"
#include "trace/format.h"

struct open_span {
    struct profile_event begin;
    uint64_t inner_ns; /* taken by the spans inside it */
};

struct reading {
    struct profile *profile;
    struct trace_header header;
    struct trace_status last;
    bool has_end, weighs_time;
    struct intake intake;
    struct trace_stacks *stacks;
    GHashTable *open_spans;  /* by thread: a GArray of struct open_span */
    struct interner *leaves; /* pairs of a name and a stack... */
    GArray *leaf_stacks;     /* ...and for each, the stack with that name on top */
    uint64_t lone_ends;
};

/* One TRACE_EVENTS chunk. */
struct block {
    struct trace_block head;
    struct bytes events, names;
    uint32_t origin;
    GArray *spans;
};

static bool trace_recognize(struct bytes file)
{
    return bytes_equal(bytes_slice(file, 0, TRACE_MAGIC_SIZE),
                       (struct bytes){(const uint8_t *)TRACE_MAGIC, TRACE_MAGIC_SIZE});
}

/* False at the end of the whole chunks. A power cut can leave zeros there. */
static bool next_chunk(struct reader *reader, uint32_t *type, struct bytes *contents)
{
    *type = read_unsigned(reader, sizeof *type);
    *contents = read_bytes(reader, read_unsigned(reader, sizeof(uint32_t)));
    return !reader->failed && *type;
}

static bool split_block(struct bytes chunk, struct block *block)
{
    if (!bytes_copy(chunk, 0, &block->head, sizeof block->head))
        return false;
    block->events = bytes_slice(chunk, sizeof block->head,
                                (uint64_t)block->head.count * sizeof(struct trace_event));
    block->names = bytes_from(chunk, sizeof block->head + block->events.size);
    return block->events.data;
}

/* Chunks of unknown types are skipped, so that a later release can add some. */
static bool survey(struct reading *reading, struct reader chunks, GError **error)
{
    size_t file_size = sizeof reading->header + chunks.left;
    uint32_t type;
    for (struct bytes chunk; next_chunk(&chunks, &type, &chunk);) {
        struct block block = {0};
        bool sound = true;
        if (type == TRACE_MODULE)
            sound = trace_stacks_add_module(reading->stacks, chunk);
        else if (type == TRACE_NODES)
            sound = trace_stacks_add_nodes(reading->stacks, chunk);
        else if (type == TRACE_EVENTS || type == TRACE_END)
            sound = bytes_copy(chunk, 0, &reading->last, sizeof reading->last) &&
                    (type == TRACE_END || split_block(chunk, &block));
        if (!sound)
            return intake_refuse(error, "the trace is damaged at byte %zu",
                                 file_size - chunks.left - chunk.size);
        if (!intake_samples(&reading->intake, block.head.count, error))
            return false;
        reading->has_end |= type == TRACE_END;
    }
    return true;
}

static uint64_t nanoseconds_at(const struct reading *reading, uint64_t ticks)
{
    struct trace_clock start = reading->header.start, end = reading->last.now;
    if (ticks <= start.ticks || end.ticks <= start.ticks || end.ns <= start.ns)
        return 0;
    double rate = (double)(end.ns - start.ns) / (double)(end.ticks - start.ticks);
    return MIN(rate * (double)(ticks - start.ticks), (double)(1ULL << 62));
}

static uint32_t stack_with_name(struct reading *reading, const struct profile_event *event)
{
    uint32_t key[] = {event->name, event->stack};
    uint32_t id = interner_add(reading->leaves, key, sizeof key);
    if (id == reading->leaf_stacks->len) {
        struct profile *profile = reading->profile;
        struct profile_stack outer = profile_stack(profile, event->stack);
        g_autofree char *name = g_strdup_printf("[%s]", profile_string(profile, event->name));
        g_autofree uint32_t *frames = g_new(uint32_t, outer.depth + 1);
        frames[0] = profile_intern_frame(
            profile, (struct profile_frame){.function = profile_intern(profile, name)});
        for (size_t i = 0; i < outer.depth; i++)
            frames[i + 1] = outer.frames[i];
        uint32_t stack = profile_intern_stack(profile, frames, outer.depth + 1);
        g_array_append_val(reading->leaf_stacks, stack);
        reading->intake.frames += outer.depth;
    }
    return g_array_index(reading->leaf_stacks, uint32_t, id);
}

static bool add_sample(struct reading *reading, const struct profile_event *event, uint64_t weight,
                       GError **error)
{
    profile_add(reading->profile, (struct profile_sample){.time_ns = event->time_ns,
                                                          .count = 1,
                                                          .weight = weight,
                                                          .stack = stack_with_name(reading, event),
                                                          .origin = event->origin,
                                                          .cut_reason = event->cut_reason});
    return intake_stack(&reading->intake, 0, error) &&
           intake_values(&reading->intake, &(struct profile_value){1, weight}, 1, error);
}

static bool close_span(struct reading *reading, GArray *spans, uint64_t time_ns, GError **error)
{
    struct open_span span = g_array_index(spans, struct open_span, spans->len - 1);
    g_array_set_size(spans, spans->len - 1);
    uint64_t length = time_ns - MIN(time_ns, span.begin.time_ns);
    if (spans->len)
        g_array_index(spans, struct open_span, spans->len - 1).inner_ns += length;
    return !reading->weighs_time ||
           add_sample(reading, &span.begin, length - MIN(length, span.inner_ns), error);
}

static bool add_event(struct reading *reading, GArray *spans, struct profile_event event,
                      GError **error)
{
    if (event.phase == PROFILE_END && !spans->len) {
        reading->lone_ends++;
        return true;
    }
    if (event.phase == PROFILE_END)
        event.name = g_array_index(spans, struct open_span, spans->len - 1).begin.name;
    g_array_append_val(reading->profile->events, event);
    if (event.phase == PROFILE_END)
        return close_span(reading, spans, event.time_ns, error);
    if (event.phase == PROFILE_BEGIN)
        g_array_append_vals(spans, &(struct open_span){.begin = event}, 1);
    return reading->weighs_time || add_sample(reading, &event, 1, error);
}

static bool read_event(struct reading *reading, const struct block *block,
                       struct trace_event record, GError **error)
{
    static const enum profile_phase phases[] = {[TRACE_BEGIN_SPAN] = PROFILE_BEGIN,
                                                [TRACE_END_SPAN] = PROFILE_END,
                                                [TRACE_INSTANT] = PROFILE_INSTANT};
    uint16_t place = record.word;
    unsigned phase = record.word >> TRACE_PHASE_SHIFT & 3;
    const char *name = place ? bytes_string(block->names, block->names.size - place) : "";
    if (!name || phase >= G_N_ELEMENTS(phases))
        return intake_refuse(error, "the trace is damaged: an event of thread %u makes no sense",
                             block->head.tid);
    struct named_stack named;
    if (!trace_stacks_get(reading->stacks, record.stack, &reading->intake, &named, error))
        return false;
    struct profile_event event = {
        .time_ns =
            nanoseconds_at(reading, block->head.base_ticks + (record.word >> TRACE_TICKS_SHIFT)),
        .name = profile_intern(reading->profile, name),
        .stack = named.stack,
        .origin = block->origin,
        .cut_reason = named.cut_reason,
        .phase = phases[phase],
    };
    return add_event(reading, block->spans, event, error);
}

static uint32_t intern_comm(struct profile *profile, const char comm[TRACE_COMM_SIZE])
{
    return profile_intern_bytes(profile, comm, strnlen(comm, TRACE_COMM_SIZE));
}

static bool read_block(struct reading *reading, struct block *block, GError **error)
{
    struct profile *profile = reading->profile;
    block->origin = profile_intern_origin(
        profile, (struct profile_origin){.pid = reading->header.pid,
                                         .tid = block->head.tid,
                                         .process = intern_comm(profile, reading->header.process),
                                         .thread = intern_comm(profile, block->head.thread)});
    void *thread = GUINT_TO_POINTER(block->head.tid);
    if (!(block->spans = g_hash_table_lookup(reading->open_spans, thread)))
        g_hash_table_insert(reading->open_spans, thread,
                            block->spans = g_array_new(false, false, sizeof(struct open_span)));
    struct trace_event record;
    for (size_t at = 0; bytes_copy(block->events, at, &record, sizeof record); at += sizeof record)
        if (!read_event(reading, block, record, error))
            return false;
    return true;
}

static bool read_events(struct reading *reading, struct reader chunks, GError **error)
{
    uint32_t type;
    struct block block;
    for (struct bytes chunk; next_chunk(&chunks, &type, &chunk);)
        if (type == TRACE_EVENTS && split_block(chunk, &block) &&
            !read_block(reading, &block, error))
            return false;
    /* A span that is still open lasts to the end of the trace. */
    GHashTableIter threads;
    g_hash_table_iter_init(&threads, reading->open_spans);
    for (void *spans; g_hash_table_iter_next(&threads, NULL, &spans);)
        while (((GArray *)spans)->len)
            if (!close_span(reading, spans, reading->profile->duration_ns, error))
                return false;
    return true;
}

static void add_notes(const struct reading *reading)
{
    struct profile *profile = reading->profile;
    if (!reading->has_end)
        profile_note(profile, "the trace was cut short, so its last events are missing");
    if (reading->last.overwritten)
        profile_note(profile, "the flight recorder let go of %" PRIu64 " older events",
                     reading->last.overwritten);
    if (reading->lone_ends)
        profile_note(profile, "%" PRIu64 " spans began before the trace does, and are left out",
                     reading->lone_ends);
}

static bool read_trace(struct reading *reading, struct reader chunks, GError **error)
{
    if (!survey(reading, chunks, error))
        return false;
    struct profile *profile = reading->profile;
    profile->timed = true;
    static const struct profile_measure measures[] = {{"events", "count", .period = 1},
                                                      {.name = "wall", .unit = "nanoseconds"}};
    profile_declare(profile, &measures[reading->weighs_time], 1);
    profile->start_ns = MIN(reading->header.unix_ns, 1ULL << 62);
    profile->duration_ns = nanoseconds_at(reading, reading->last.now.ticks);
    profile->lost = MIN(reading->last.dropped, 1ULL << 48);
    trace_stacks_name(reading->stacks);
    if (!read_events(reading, chunks, error))
        return false;
    add_notes(reading);
    return true;
}

static bool read_header(struct bytes file, const char *measure, struct reading *reading,
                        GError **error)
{
    if (!bytes_copy(file, 0, &reading->header, sizeof reading->header))
        return intake_refuse(error, "the trace ends inside its header");
    if (reading->header.version != TRACE_VERSION)
        return intake_refuse(error,
                             "it is a trace of version %u, and this unspool reads version %d",
                             reading->header.version, TRACE_VERSION);
    reading->weighs_time = g_strcmp0(measure, "wall") == 0;
    return !measure || reading->weighs_time || g_str_equal(measure, "events") ||
           intake_refuse(error, "a trace has no measure '%s'; it has events and wall", measure);
}

/* Fills in both events and samples. A sample's leaf is its event's name. With a `measure` of NULL
 * or "events", each span or instant counts once. With "wall", each span weighs its self time. */
static struct profile *trace_read(struct bytes file, const char *measure, GError **error)
{
    struct reading reading = {0};
    if (!read_header(file, measure, &reading, error))
        return NULL;
    g_autoptr(Profile) profile = reading.profile = profile_new();
    reading.stacks = trace_stacks_new(profile);
    reading.open_spans = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    reading.leaves = interner_new();
    reading.leaf_stacks = g_array_new(false, false, sizeof(uint32_t));
    bool read = read_trace(&reading, reader_over(bytes_from(file, sizeof reading.header)), error);
    g_array_unref(reading.leaf_stacks);
    interner_free(reading.leaves);
    g_hash_table_unref(reading.open_spans);
    trace_stacks_free(reading.stacks);
    return read ? g_steal_pointer(&profile) : NULL;
}

const struct profile_format trace_format = {.recognize = trace_recognize, .read = trace_read};
