/* The trace file's layout, for its writer and its reader. docs/tracing.md describes it.
 *
 * A file is a header, then chunks. A chunk refers only to itself and to chunks before it, so any
 * run of whole chunks from the start is a trace. TRACE_LIVE is the exception to that, and the only
 * chunk that is aligned. All is little-endian.
 */
#pragma once

#include <stdint.h>

#define TRACE_MAGIC "\x89unspool trace\r\n"

enum { TRACE_MAGIC_SIZE = 16, TRACE_VERSION = 2, TRACE_MAX_NAME = 1024, TRACE_COMM_SIZE = 16 };

/* One moment, on the events' clock and on CLOCK_MONOTONIC. Two of these give the clock's rate. */
struct trace_clock {
    uint64_t ticks, ns;
};

struct trace_header {
    char magic[TRACE_MAGIC_SIZE];
    uint32_t version, pid;
    char process[TRACE_COMM_SIZE];
    uint64_t unix_ns; /* at the start */
    struct trace_clock start;
};

enum trace_chunk_type {
    TRACE_MODULE = 1,
    TRACE_NODES = 2,
    TRACE_EVENTS = 3,
    TRACE_END = 4,
    TRACE_LIVE = 5,
    TRACE_PADDING = 6,
};

struct trace_chunk {
    uint32_t type;
    uint32_t size; /* of what follows */
};

/* The build id follows, and then the path. */
struct trace_module {
    uint32_t number;
    uint16_t build_id_size;
    uint16_t is_program;
    uint64_t bias;
};

/* TRACE_NODES is an array of these. A node's caller comes before it. */
struct __attribute__((packed)) trace_node {
    uint32_t id;
    uint32_t caller; /* 0 for a root, which has no frame */
    uint64_t frame;  /* a frame word; in a root, the enum unspool_end */
    uint16_t module;
};

/* TRACE_END is one of these. */
struct trace_status {
    struct trace_clock now;
    uint64_t dropped;     /* events so far that could not be stored */
    uint64_t overwritten; /* events so far that a flight recorder has let go */
};

/* TRACE_EVENTS. The events follow, and then their names, each of which ends in a NUL. */
struct trace_block {
    struct trace_status status;
    uint64_t base_ticks;
    uint32_t tid, count;
    char thread[TRACE_COMM_SIZE];
};

/* TRACE_LIVE is a thread's buffer, mapped from the file, and so holds its newest events whenever
 * the process dies. Events follow this, and names end the chunk. Some of the events may be in
 * TRACE_EVENTS chunks too: those that start at or after `since` and have the same thread and base.
 */
struct trace_live {
    struct trace_block block;
    uint64_t since; /* the file's size when the buffer was last empty */
};

/* An operand follows its event: an instant's number, or the id of a span that need not nest. */
enum trace_phase { TRACE_BEGIN_SPAN = 0, TRACE_END_SPAN = 1, TRACE_INSTANT = 2, TRACE_OPERAND = 3 };

enum { TRACE_PHASE_SHIFT = 16, TRACE_TICKS_SHIFT = 18, TRACE_TICKS_BITS = 46 };

struct __attribute__((packed, aligned(4))) trace_event {
    /* | ticks since the block's base:46 | phase:2 | name:16 |
     * The name starts that many bytes before the chunk's end. 0 is no name. */
    uint64_t word;
    uint32_t stack; /* a node's id; 0 if there was no room for the stack */
};

static inline enum trace_phase trace_phase_of(struct trace_event event)
{
    return event.word >> TRACE_PHASE_SHIFT & 3;
}

/* An operand has its high half in place of the ticks, and its low half in place of the stack. */
static inline struct trace_event trace_operand(uint64_t value)
{
    return (struct trace_event){
        value >> 32 << TRACE_TICKS_SHIFT | TRACE_OPERAND << TRACE_PHASE_SHIFT, (uint32_t)value};
}

static inline uint64_t trace_operand_value(struct trace_event operand)
{
    return operand.word >> TRACE_TICKS_SHIFT << 32 | operand.stack;
}
