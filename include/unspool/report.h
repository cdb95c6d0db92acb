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

/* Writes each stack that unspool_stack_id has given an id, without names. Returns 0. Safe in a
 * signal handler, and while other threads make ids. */
UNSPOOL_API int unspool_stack_dump(int fd);

/* Reports SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT and SIGTRAP on standard error, unless an earlier
 * handler deals with them. The process then dies as it would have. Returns 0.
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
};

/* unspool_crash_install with options, which replace any earlier ones. Strings are copied. */
UNSPOOL_API int unspool_crash_install_with(const struct unspool_crash_options *options);

#endif
