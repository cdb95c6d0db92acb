/* A thread's events, until they are written. Events fill it from the front, names from the back.
 *
 * 1. Only its thread adds to it, with no lock. A release of `count` publishes an event and its
 *    name.
 * 2. Under the session's lock, any thread may write out what has been published, and only its own
 *    thread may empty it.
 * 3. No event is added at or after `deadline`. Setting that to 0 makes its thread take the lock.
 */
#pragma once

#include <stdatomic.h>

#include "report/crash.h"
#include "trace/format.h"

enum { BUFFER_SIZE = 56 << 10, NAME_SLOTS = 2048 };

struct trace_buffer {
    _Atomic uint64_t deadline;
    uint64_t base_ticks;
    _Atomic uint32_t count;
    _Atomic uint32_t names_size;
    uint32_t name_count;

    /* Under the lock. */
    uint32_t written; /* of `count` */
    uint32_t session; /* that the events belong to */
    int tid;
    char thread[THREAD_NAME_SIZE];

    uint16_t name_slots[NAME_SLOTS]; /* a hash table of names, as events refer to them */
    union {
        struct trace_event events[BUFFER_SIZE / sizeof(struct trace_event)];
        char bytes[BUFFER_SIZE];
    };
};

/* A TRACE_EVENTS chunk, in parts. */
struct block_view {
    struct trace_block head;
    struct bytes events, names;
};
