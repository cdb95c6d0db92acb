/* unspool: whole, exact stack traces, without frame pointers.
 *
 * Nothing needs setting up. Every function declared in this file may be called from any thread,
 * from a signal handler and from inside malloc: none allocates or takes a lock, and none faults,
 * whatever the stack holds (but see "Limits" in the manual). A function that fails returns -1 and
 * sets errno, which is otherwise left as it was.
 */
#ifndef UNSPOOL_H
#define UNSPOOL_H

#include <unspool/base.h>
#include <unspool/report.h>
#include <unspool/trace.h>

/* Stores up to `size` return addresses, innermost first, and returns how many. As with
 * backtrace(3), frames[0] lies in the caller, and the walk passes through signal frames. */
UNSPOOL_API int unspool_backtrace(void **frames, int size);

/* The same for the code that a signal interrupted, from the third argument of an SA_SIGINFO
 * handler. frames[0] is the interrupted pc. */
UNSPOOL_API int unspool_backtrace_context(const void *ucontext, void **frames, int size);

enum unspool_method {
    UNSPOOL_METHOD_TABLES = 0,         /* unwind information: exact */
    UNSPOOL_METHOD_FRAME_POINTERS = 1, /* skips the caller of each function that keeps none */
    UNSPOOL_METHOD_SHADOW_STACK = 2,   /* x86 CET or Arm GCS, where the thread has it on */
};

/* Layers that only make a capture faster. Switching one off never changes the frames. */
enum unspool_layer {
    UNSPOOL_LAYER_REMEMBERED_STACK = 1,
    UNSPOOL_LAYER_RULE_CACHE = 2, /* the remembered stack is then off too */
    /* Likewise. Each page of the stack is probed again, at a system call each, so that a page which
     * the program has protected ends the walk and can't fault it. */
    UNSPOOL_LAYER_STACK_BOUNDS = 4,
};

/* Set `size` to sizeof(struct unspool_options). Zero is the default for all else. */
struct unspool_options {
    size_t size;
    enum unspool_method method;
    int skip;             /* innermost frames to leave out */
    const void *ucontext; /* start here, not in the caller */
    uint8_t *flags;       /* receives the unspool_frame_flag bits of each stored frame */
    unsigned layers_off;  /* unspool_layer bits, for tests and measurements */
    unsigned : 32;        /* padding, which no later field will use */
};

/* unspool_backtrace with options, which stores in `*end` why the walk ended. Either pointer may
 * be NULL. Fails with EINVAL for bad options, and ENOTSUP if the method is unavailable. */
UNSPOOL_API int unspool_capture(const struct unspool_options *options, void **frames, int size,
                                enum unspool_end *end);

/* Four bytes that stand for the caller's whole stack until the process ends. Equal stacks have
 * equal ids. Returns 0 when there is no room for a new stack. */
UNSPOOL_API uint32_t unspool_stack_id(void);

/* Stores up to `size` of the frames that `id` stands for, and returns how many. Returns 0 for an
 * id that stands for nothing. */
UNSPOOL_API int unspool_stack_frames(uint32_t id, void **frames, int size);

/* Steps through a stack frame by frame, with registers. It is slower than a capture. A
 * cursor holds no resource and may be copied. It is good while its first frame is live. */
struct unspool_cursor {
    uint64_t opaque[96];
};

/* Puts the cursor on the interrupted frame of `ucontext` or, if that is NULL, on the caller. */
UNSPOOL_API void unspool_cursor_init(struct unspool_cursor *cursor, const void *ucontext);

/* Moves to the caller and returns 1. At the last frame, stays there and returns 0. */
UNSPOOL_API int unspool_cursor_step(struct unspool_cursor *cursor);

/* Why unspool_cursor_step returned 0. */
UNSPOOL_API enum unspool_end unspool_cursor_end(const struct unspool_cursor *cursor);

UNSPOOL_API uintptr_t unspool_cursor_pc(const struct unspool_cursor *cursor);

/* The frame's unspool_frame_flag bits. */
UNSPOOL_API unsigned unspool_cursor_flags(const struct unspool_cursor *cursor);

/* The frame's canonical frame address, which is its caller's sp. 0 if there is no caller. */
UNSPOOL_API uintptr_t unspool_cursor_cfa(const struct unspool_cursor *cursor);

/* Stores a register's value in this frame, by its DWARF number, and returns 0. Fails with ENODATA
 * if the value is lost: only sp and the callee-saved registers survive a call. */
UNSPOOL_API int unspool_cursor_register(const struct unspool_cursor *cursor, int number,
                                        uintptr_t *value);

#endif
