/* Stacks as text: for logs, and for crashes. Include <unspool.h> instead.
 *
 * Each frame's line carries its module's path and build id, so `unspool symbolize` can add source
 * lines later, on any machine. A function that fails returns -1 and sets errno.
 */
#ifndef UNSPOOL_REPORT_H
#define UNSPOOL_REPORT_H

#include <unspool/base.h>

/* Writes the caller's stack, with names from symbol tables. Returns 0. Safe in a signal handler. */
UNSPOOL_API int unspool_print(int fd);

/* The same into a buffer. As with snprintf, it returns the length of the whole text, and stores
 * what fits, with a NUL. Safe in a signal handler. */
UNSPOOL_API int unspool_snprint(char *buffer, size_t size);

/* Which stack to print. Set `size` to sizeof(struct unspool_print_options), and at most one of
 * `frames`, `ucontext` and `id`. With none of them, it is the caller's. */
struct unspool_print_options {
    size_t size;
    void *const *frames;        /* from a capture, whose libraries must still be loaded... */
    const unsigned char *flags; /* ...with their unspool_frame_flag bits, or NULL... */
    int count;                  /* ...how many there are... */
    enum unspool_end end;       /* ...and how the capture ended */
    const void *ucontext;       /* the third argument of a signal handler */
    uint32_t id;                /* from unspool_stack_id */
    int skip;                   /* how many of the innermost frames to leave out */
};

/* unspool_print and unspool_snprint, for any stack. Safe in a signal handler. */
UNSPOOL_API int unspool_print_with(int fd, const struct unspool_print_options *options);
UNSPOOL_API int unspool_snprint_with(char *buffer, size_t size,
                                     const struct unspool_print_options *options);

/* `return unspool_print(fd)` would be a tail call, and take its own frame off the stack. */
static __inline__ __attribute__((always_inline)) int unspool_keep_frame(int result)
{
    __asm__ __volatile__("" : "+r"(result));
    return result;
}

#define unspool_print(...)        unspool_keep_frame((unspool_print)(__VA_ARGS__))
#define unspool_snprint(...)      unspool_keep_frame((unspool_snprint)(__VA_ARGS__))
#define unspool_print_with(...)   unspool_keep_frame((unspool_print_with)(__VA_ARGS__))
#define unspool_snprint_with(...) unspool_keep_frame((unspool_snprint_with)(__VA_ARGS__))

/* What unspool_lookup stores. A string that is unknown is empty, and one that is too long is cut.
 */
struct unspool_place {
    char name[1024];    /* the symbol, still mangled */
    char module[4096];  /* the path of the program or library */
    char build_id[136]; /* in hex */
    uintptr_t offset;   /* of the address, from the symbol's start */
    uintptr_t address;  /* in the module, as `nm` and `addr2line` count */
};

/* Looks up an address in symbol tables. For a return address, pass the one before it. Returns 0, or
 * fails with ENOENT if no module holds it. Safe in a signal handler. */
UNSPOOL_API int unspool_lookup(const void *address, struct unspool_place *place);

/* Stores the innermost frame of `*id` and its unspool_frame_flag bits, changes `*id` to the stack
 * of its caller, and returns 1. Past the last frame, stores why the stack ended and returns 0. Safe
 * in a signal handler. */
UNSPOOL_API int unspool_stack_next(uint32_t *id, void **frame, unsigned *flags,
                                   enum unspool_end *end);

/* Writes each stack that unspool_stack_id has given an id, without names. Returns 0. Safe in a
 * signal handler, and while other threads make ids. */
UNSPOOL_API int unspool_stack_dump(int fd);

/* Reports SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP and SIGSYS on standard error, unless an
 * earlier handler deals with them. The process then dies as it would have. Returns 0.
 *
 * A stack overflow is reported only in threads that have called this, or that have an alternate
 * signal stack of their own. Later calls change nothing else. Not for a signal handler. */
UNSPOOL_API int unspool_crash_install(void);

enum unspool_crash_flag {
    UNSPOOL_CRASH_ALL_THREADS = 1, /* add the stacks of the other threads */
    UNSPOOL_CRASH_JSON = 2,        /* one line of JSON */
    UNSPOOL_CRASH_NO_HELPER = 4,   /* start no process, and so give no source lines */
};

/* Set `size` to sizeof(struct unspool_crash_options). Zero is the default for all else. */
struct unspool_crash_options {
    size_t size;
    unsigned flags;      /* unspool_crash_flag bits */
    int fd;              /* where the report goes; 0 means standard error */
    const char *path;    /* or a file to append it to, which is opened only after a crash */
    const char *helper;  /* the absolute path of the `unspool` command */
    unsigned timeout_ms; /* how long the helper may take; 0 means 10 seconds */
    unsigned : 32;       /* padding, which no later field will use */
    const char *version; /* of the program */
    /* Runs last, with the other threads stopped, and may add to the report through `fd`. It is
     * given up if it faults or takes over 5 seconds. */
    void (*callback)(int fd, void *data);
    void *callback_data;
    int dump_signal; /* on this signal, report every thread's stack and carry on */
    unsigned : 32;
};

/* unspool_crash_install with options, which replace any earlier ones. Strings are copied. */
UNSPOOL_API int unspool_crash_install_with(const struct unspool_crash_options *options);

/* Sets a tag that reports will show, or with a NULL `value` removes it. Up to 32 tags are kept,
 * with 63 bytes of each key and 255 of each value. Fails with ENOSPC. Not for a signal handler. */
UNSPOOL_API int unspool_crash_tag(const char *key, const char *value);

/* For libunspool-cxx, whose hook calls the first with each C++ exception that is allocated. The
 * second gives the id of the stack that the object was made on, or 0. */
UNSPOOL_API void unspool_exception_record(void *object);
UNSPOOL_API uint32_t unspool_exception_stack(const void *object);

#endif
