/* The stream sampler: perf events copy the registers and the stack, and we walk them at once. */
#include "sources/perf/feed.h"

struct stream {
    struct sampler sampler;
    struct perf_feed feed;
};

static void drain(struct sampler *sampler)
{
    struct stream *stream = (struct stream *)sampler;
    perf_feed_begin_round(&stream->feed);
    uint64_t now = monotonic_ns();
    perf_feed_drain(&stream->feed, now);
    perf_feed_end_round(&stream->feed, now);
}

static void finish(struct sampler *sampler)
{
    struct stream *stream = (struct stream *)sampler;
    perf_events_stop(&stream->feed.events);
    perf_feed_finish(&stream->feed);
    g_free(stream);
}

static struct sampler *start(const struct sampler_setup *setup, GError **error)
{
    struct stream *stream = g_new0(struct stream, 1);
    if (!perf_feed_open(&stream->feed, setup, NULL, error)) {
        g_free(stream);
        return NULL;
    }
    if (setup->options->measure != MEASURE_CPU && !setup->launch)
        recorder_note(setup->recorder, "a thread that was blocked when we attached is missing "
                                       "until it wakes; the eBPF sampler shows it");
    stream->sampler =
        (struct sampler){stream->feed.poll_fd, perf_events_round_ns(setup), drain, finish};
    return &stream->sampler;
}

const struct sampler_type stream_sampler = {"stream", 999, start};
