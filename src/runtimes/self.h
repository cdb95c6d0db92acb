/* The frames that runtimes keep on the heap, as seen from inside their own process: for crash
 * reports and allocator hooks. Link the runtime_self target.
 *
 * All of this needs only libc, allocates nothing, and is async-signal-safe.
 */
#pragma once

#include "image/bytes.h"
#include "runtimes/walker.h"

enum { SELF_ROOM_BYTES = 32 << 10, SELF_TEXT_BYTES = 2048 };

struct self_call {
    const char *runtime; /* its name */
    uint32_t line;
    char function[SELF_TEXT_BYTES], file[SELF_TEXT_BYTES]; /* UTF-8 */
};

/* A frame of the calling thread, good until that returns to the runtime. */
struct own_frame {
    uint64_t key;  /* equal for frames with the same function and position */
    uint64_t host; /* as in a runtime_frame */
    uint64_t code;
    uint32_t position, runtime;
};

struct own_frames {
    struct own_frame *frames; /* innermost first */
    size_t count, capacity;
};

struct self_runtime {
    const char *name;
    /* Whether the process has it, and it can be read. Cheap. */
    bool (*is_present)(void);
    /* `room` has SELF_ROOM_BYTES, which were zeros before the first walk that used them. */
    enum runtime_walk_end (*walk)(struct runtime_walker *walker, void *room);
    /* `copy` is what the walk shared under the frame's `code`. It may be another process's. */
    bool (*describe)(struct bytes copy, const struct runtime_frame *frame, struct self_call *call);

    /* The rest is for a thread that the runtime itself has called out of, as into malloc. Its
     * frames are then in order, so they are read with no checks and no copies. */

    /* Returns a hash of their keys, or 0 if there are none. Stores those that fit, unless `out` is
     * NULL, and counts them all. */
    uint64_t (*walk_own)(struct own_frames *out);
    bool (*describe_own)(const struct own_frame *frame, void *room, struct self_call *call);
    /* Whether that code is its own machinery, as ROLE_INTERNAL. */
    bool (*is_internal)(uint64_t pc);
};

/* Whether usp_self_walk() could find anything. */
bool usp_self_has_runtime(void);

/* Leaves a thread's frames in `walker->stack`. The caller sets that and `capacity`, `read`,
 * `share`, `thread_pointer` (pthread_self() serves) and `identity` (the pid serves). Walks that run
 * at the same time need a `room` each. */
void usp_self_walk(struct runtime_walker *walker, void *room);

/* False if the copy is missing or damaged. `call->runtime` is set even then. */
bool usp_self_describe(struct bytes copy, const struct runtime_frame *frame,
                       struct self_call *call);

/* As walk_own(), for the first runtime that this thread is running. It takes a few nanoseconds a
 * frame, so that a caller can skip the rest for a stack that it has seen. */
uint64_t usp_self_walk_own(struct own_frames *out);
bool usp_self_describe_own(const struct own_frame *frame, void *room, struct self_call *call);
bool usp_self_is_internal(const struct own_frame *frame, uint64_t pc);
