/* Reads a trace file in two passes: first its stacks and its clock's rate, then its events. */
#include <inttypes.h>

#include "profile/format.h"
#include "profile/formats/trace_spans.h"
#include "profile/formats/trace_stacks.h"
#include "trace/format.h"

/* The events of one TRACE_EVENTS or TRACE_LIVE chunk. */
struct block {
    struct trace_block head;
    struct bytes events, names;
    uint64_t since; /* as in struct trace_live */
};

struct reading {
    struct profile *profile;
    struct bytes file;
    struct trace_header header;
    struct trace_status last;
    bool has_end, weighs_time;
    struct intake intake;
    struct trace_stacks *stacks;
    struct trace_spans *spans;
    struct interner *live_keys; /* pairs of a thread and a base... */
    GArray *live_blocks;        /* ...and for each, the events that no other chunk has */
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

static bool split_block(struct bytes chunk, size_t head_size, struct block *block)
{
    if (!bytes_copy(chunk, 0, &block->head, sizeof block->head))
        return false;
    block->events =
        bytes_slice(chunk, head_size, (uint64_t)block->head.count * sizeof(struct trace_event));
    block->names = bytes_from(chunk, head_size + block->events.size);
    return block->events.data;
}

static void take_status(struct reading *reading, struct trace_status status)
{
    if (status.now.ticks >= reading->last.now.ticks)
        reading->last = status;
}

static struct block *live_block_like(struct reading *reading, const struct trace_block *head)
{
    uint64_t key[] = {head->tid, head->base_ticks};
    uint32_t id = interner_add(reading->live_keys, key, sizeof key);
    if (id == reading->live_blocks->len)
        g_array_set_size(reading->live_blocks, id + 1);
    return &g_array_index(reading->live_blocks, struct block, id);
}

/* In a file that was cut before `since`, these events would come after a gap. */
static bool survey_live(struct reading *reading, struct bytes chunk)
{
    struct block block;
    if (!split_block(chunk, sizeof(struct trace_live), &block))
        return false;
    bytes_copy(chunk, offsetof(struct trace_live, since), &block.since, sizeof block.since);
    if (block.head.count && block.since <= reading->file.size) {
        *live_block_like(reading, &block.head) = block;
        take_status(reading, block.head.status);
    }
    return true;
}

static bool survey_events(struct reading *reading, struct bytes chunk, struct block *block)
{
    if (!split_block(chunk, sizeof block->head, block))
        return false;
    take_status(reading, block->head.status);
    struct block *live = live_block_like(reading, &block->head);
    if ((uint64_t)(chunk.data - reading->file.data) >= live->since)
        live->events = bytes_from(live->events, block->events.size);
    return true;
}

/* Chunks of unknown types are skipped, so that a later release can add some. */
static bool survey(struct reading *reading, struct reader chunks, GError **error)
{
    uint32_t type;
    for (struct bytes chunk; next_chunk(&chunks, &type, &chunk);) {
        struct block block = {0};
        bool sound = true;
        if (type == TRACE_MODULE)
            sound = trace_stacks_add_module(reading->stacks, chunk);
        else if (type == TRACE_NODES)
            sound = trace_stacks_add_nodes(reading->stacks, chunk);
        else if (type == TRACE_EVENTS)
            sound = survey_events(reading, chunk, &block);
        else if (type == TRACE_LIVE)
            sound = survey_live(reading, chunk);
        else if (type == TRACE_END)
            sound = bytes_copy(chunk, 0, &reading->last, sizeof reading->last);
        if (!sound)
            return intake_refuse(error, "the trace is damaged at byte %td",
                                 chunk.data - reading->file.data);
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

/* Reads the event at the start of `*records`, and its operand if it has one. */
static bool read_event(struct reading *reading, const struct block *block, uint32_t origin,
                       struct bytes *records, GError **error)
{
    static const enum profile_phase phases[][2] = {
        [TRACE_BEGIN_SPAN] = {PROFILE_BEGIN, PROFILE_OPEN},
        [TRACE_END_SPAN] = {PROFILE_END, PROFILE_CLOSE},
        [TRACE_INSTANT] = {PROFILE_INSTANT, PROFILE_NUMBER},
    };
    struct trace_event record = {0}, next = {0};
    bytes_copy(*records, 0, &record, sizeof record);
    bool has_operand = bytes_copy(*records, sizeof record, &next, sizeof next) &&
                       trace_phase_of(next) == TRACE_OPERAND;
    *records = bytes_from(*records, (1 + has_operand) * sizeof record);
    uint16_t place = record.word;
    const char *name = place ? bytes_string(block->names, block->names.size - place) : "";
    if (!name || trace_phase_of(record) == TRACE_OPERAND)
        return intake_refuse(error, "the trace is damaged: an event of thread %u makes no sense",
                             block->head.tid);
    /* A live block may be newer than the end of a file that was copied while it grew. */
    if (block->since && !trace_stacks_has(reading->stacks, record.stack)) {
        *records = (struct bytes){0};
        return true;
    }
    struct named_stack named;
    if (!trace_stacks_get(reading->stacks, record.stack, &reading->intake, &named, error))
        return false;
    struct profile_event event = {
        .time_ns =
            nanoseconds_at(reading, block->head.base_ticks + (record.word >> TRACE_TICKS_SHIFT)),
        .operand = has_operand ? trace_operand_value(next) : 0,
        .name = profile_intern(reading->profile, name),
        .stack = named.stack,
        .origin = origin,
        .cut_reason = named.cut_reason,
        .phase = phases[trace_phase_of(record)][has_operand],
    };
    reading->profile->duration_ns = MAX(reading->profile->duration_ns, event.time_ns);
    return trace_spans_add(reading->spans, event, error);
}

static uint32_t intern_comm(struct profile *profile, const char comm[TRACE_COMM_SIZE])
{
    return profile_intern_bytes(profile, comm, strnlen(comm, TRACE_COMM_SIZE));
}

static bool read_block(struct reading *reading, const struct block *block, GError **error)
{
    struct profile *profile = reading->profile;
    uint32_t origin = profile_intern_origin(
        profile, (struct profile_origin){.pid = reading->header.pid,
                                         .tid = block->head.tid,
                                         .process = intern_comm(profile, reading->header.process),
                                         .thread = intern_comm(profile, block->head.thread)});
    for (struct bytes records = block->events; records.size;)
        if (!read_event(reading, block, origin, &records, error))
            return false;
    return true;
}

static bool read_events(struct reading *reading, struct reader chunks, GError **error)
{
    uint32_t type;
    struct block block = {0};
    for (struct bytes chunk; next_chunk(&chunks, &type, &chunk);)
        if (type == TRACE_EVENTS && split_block(chunk, sizeof block.head, &block) &&
            !read_block(reading, &block, error))
            return false;
    for (guint i = 0; !reading->has_end && i < reading->live_blocks->len; i++) {
        block = g_array_index(reading->live_blocks, struct block, i);
        if (block.events.size && !read_block(reading, &block, error))
            return false;
    }
    return trace_spans_finish(reading->spans, error);
}

static void add_notes(const struct reading *reading)
{
    struct profile *profile = reading->profile;
    if (!reading->has_end)
        profile_note(profile, "the trace was cut short: its program died or still runs, or the end "
                              "of the file is missing");
    if (reading->last.overwritten)
        profile_note(profile, "the flight recorder let go of %" PRIu64 " older events",
                     reading->last.overwritten);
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
    if (!reading->header.version || reading->header.version > TRACE_VERSION)
        return intake_refuse(error,
                             "it is a trace of version %u, and this unspool reads up to version %d",
                             reading->header.version, TRACE_VERSION);
    reading->weighs_time = g_strcmp0(measure, "wall") == 0;
    return !measure || reading->weighs_time || g_str_equal(measure, "events") ||
           intake_refuse(error, "a trace has no measure '%s'; it has events and wall", measure);
}

/* Fills in both events and samples. A sample's leaf is its event's name. With a `measure` of NULL
 * or "events", each span or instant counts once. With "wall", each span weighs its self time. */
static struct profile *trace_read(struct bytes file, const char *measure, GError **error)
{
    struct reading reading = {.file = file};
    if (!read_header(file, measure, &reading, error))
        return NULL;
    g_autoptr(Profile) profile = reading.profile = profile_new();
    reading.stacks = trace_stacks_new(profile);
    reading.spans = trace_spans_new(profile, &reading.intake, reading.weighs_time);
    reading.live_keys = interner_new();
    reading.live_blocks = g_array_new(false, true, sizeof(struct block));
    bool read = read_trace(&reading, reader_over(bytes_from(file, sizeof reading.header)), error);
    g_array_unref(reading.live_blocks);
    interner_free(reading.live_keys);
    trace_spans_free(reading.spans);
    trace_stacks_free(reading.stacks);
    return read ? g_steal_pointer(&profile) : NULL;
}

const struct profile_format trace_format = {.recognize = trace_recognize, .read = trace_read};
