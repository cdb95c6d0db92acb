/* Counts events by stack and, with --latency, pairs each call's exit with its entry.
 *
 * Each event has a measure of its count, and each timed one a second of its time. A call is counted
 * when it ends, under the label of its bucket; or with no time, once we know that it won't be seen
 * to.
 */
#include <inttypes.h>

#include "profile/views/latency.h"
#include "sources/events/sink.h"

enum { SLOWEST_CALLS = 5 };

struct call {
    uint64_t id; /* the occurrence's, made unique among processes and events */
    struct event_site site;
    unsigned event;
    uint64_t weight, start_ns, duration_ns;
};

struct counts {
    struct event_sink sink;
    const struct event_options *events;
    struct recorder *recorder;
    size_t time_measure[MOST_EVENTS];
    GHashTable *calls;                               /* in progress, by id */
    struct call slowest[MOST_EVENTS][SLOWEST_CALLS]; /* held back; the slowest comes first */
    uint64_t untimed[MOST_EVENTS];
};

static void add(struct counts *counts, const struct call *call, const char *const *labels)
{
    struct profile_value values[2 * MOST_EVENTS] = {0};
    values[call->event] = (struct profile_value){1, call->weight};
    if (labels)
        values[counts->time_measure[call->event]] =
            (struct profile_value){1, call->weight * call->duration_ns};
    recorder_count(counts->recorder, &call->site, values, labels);
}

static void add_untimed(struct counts *counts, const struct call *call)
{
    counts->untimed[call->event] += call->weight;
    add(counts, call, NULL);
}

static void add_timed(struct counts *counts, struct call call)
{
    struct call *slowest = counts->slowest[call.event];
    for (size_t rank = 0; rank < SLOWEST_CALLS && call.weight; rank++) {
        if (call.duration_ns > slowest[rank].duration_ns) {
            struct call faster = slowest[rank];
            slowest[rank] = call;
            call = faster;
        }
    }
    if (call.weight)
        add(counts, &call,
            (const char *[]){LATENCY_LABEL, latency_bucket_name(call.duration_ns), NULL});
}

static uint64_t id_of(const struct occurrence *occurrence, pid_t pid, unsigned event)
{
    return occurrence->call ^ ((uint64_t)pid * MOST_EVENTS + event) * UINT64_C(0xc2b2ae3d27d4eb4f);
}

/* A call in the place of an earlier one shows that that was left by an exception or a longjmp. */
static void begin_call(struct counts *counts, const struct call *call)
{
    struct call *old = g_hash_table_lookup(counts->calls, &call->id);
    if (old) {
        add_untimed(counts, old);
        *old = *call;
    } else {
        g_hash_table_add(counts->calls, g_memdup2(call, sizeof *call));
    }
}

/* After a tail call, one return ends the calls of two functions. */
static void end_calls(struct counts *counts, const struct occurrence *occurrence,
                      const struct sample *sample)
{
    for (unsigned event = 0; event < counts->events->count; event++) {
        uint64_t id = id_of(occurrence, sample->pid, event);
        struct call *call = g_hash_table_lookup(counts->calls, &id);
        if (!call)
            continue;
        call->duration_ns = MAX(sample->time_ns, call->start_ns + 1) - call->start_ns;
        add_timed(counts, *call);
        g_hash_table_remove(counts->calls, &id);
    }
}

static const struct walked_stack *take(struct event_sink *sink, const struct occurrence *occurrence,
                                       const struct sample *sample, uint64_t resumed_ns)
{
    struct counts *counts = (struct counts *)sink;
    struct probe_role role = occurrence->role;
    struct call call = {.id = id_of(occurrence, sample->pid, role.event),
                        .event = role.event,
                        .weight = occurrence->weight,
                        .start_ns = resumed_ns};
    const struct walked_stack *stack =
        role.flags & PROBE_ENTRY ? recorder_locate(counts->recorder, sample, &call.site) : NULL;
    if (stack && event_is_timed(counts->events, role.event))
        begin_call(counts, &call);
    else if (stack)
        add(counts, &call, NULL);
    if ((role.flags & PROBE_EXIT) && !(role.flags & PROBE_TAIL_CALL))
        end_calls(counts, occurrence, sample);
    return stack;
}

static void finish(struct event_sink *sink)
{
    struct counts *counts = (struct counts *)sink;
    GHashTableIter calls;
    void *call;
    for (g_hash_table_iter_init(&calls, counts->calls);
         g_hash_table_iter_next(&calls, &call, NULL);)
        add_untimed(counts, call);
    for (unsigned event = 0; event < counts->events->count; event++) {
        for (int rank = 0; rank < SLOWEST_CALLS && counts->slowest[event][rank].weight; rank++) {
            const struct call *slow = &counts->slowest[event][rank];
            const char place[] = {(char)('1' + rank), '\0'};
            add(counts, slow,
                (const char *[]){LATENCY_LABEL, latency_bucket_name(slow->duration_ns),
                                 SLOWEST_LABEL, place, NULL});
        }
        if (counts->untimed[event])
            recorder_note(counts->recorder,
                          "%" PRIu64
                          " of the calls of %s are counted but not timed, since we did not see "
                          "them return: they threw, left by a longjmp or a first indirect tail "
                          "call, or outlasted the recording",
                          counts->untimed[event], counts->events->each[event].name);
    }
    g_hash_table_unref(counts->calls);
    g_free(counts);
}

struct event_sink *counts_new(const struct sampler_setup *setup)
{
    const struct event_options *events = &setup->options->events;
    struct counts *counts = g_new(struct counts, 1);
    *counts =
        (struct counts){.sink = {take, finish},
                        .events = events,
                        .recorder = setup->recorder,
                        .calls = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
    struct profile_measure measures[2 * MOST_EVENTS];
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    size_t count = events->count;
    for (unsigned i = 0; i < events->count; i++) {
        const struct event *event = &events->each[i];
        uint64_t period = events->period ? events->period : event->is_time ? setup->period_ns : 0;
        measures[i] = (struct profile_measure){
            event->name, event->is_time ? "nanoseconds" : "count", .period = period};
        if (!event_is_timed(events, i))
            continue;
        char *name = events->count == 1 ? g_strdup(LATENCY_MEASURE)
                                        : g_strconcat(LATENCY_MEASURE ":", event->name, NULL);
        g_ptr_array_add(names, name);
        counts->time_measure[i] = count;
        measures[count++] =
            (struct profile_measure){name, "nanoseconds", event->name, "count", period};
    }
    recorder_declare(setup->recorder, measures, count, count > events->count ? events->count : 0);
    return &counts->sink;
}
