/* A writer's buffered output stream: some files are far larger than their profile. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Takes the next piece. After it returns false, it gets no more. */
typedef bool sink_taker(void *context, const char *data, size_t size);

struct sink {
    GString *text; /* append here */
    sink_taker *take;
    void *context;
    size_t piece_size; /* how much text to gather for `take`; 0 to keep it all */
    size_t rows;       /* the most functions that a table lists; 0 for all */
    bool has_failed;
};

static inline void sink_flush(struct sink *sink)
{
    sink->has_failed =
        sink->has_failed || !sink->take(sink->context, sink->text->str, sink->text->len);
    g_string_truncate(sink->text, 0);
}

/* Flushes if the buffer is full. */
static inline void sink_drain(struct sink *sink)
{
    if (sink->piece_size && sink->text->len >= sink->piece_size)
        sink_flush(sink);
}
