/* What all of unspool's headers share. Include <unspool.h> instead. */
#ifndef UNSPOOL_BASE_H
#define UNSPOOL_BASE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define UNSPOOL_API extern "C" __attribute__((visibility("default")))
#else
#define UNSPOOL_API extern __attribute__((visibility("default")))
#endif

/* Why a walk ended. Anything but UNSPOOL_END_WHOLE means that outer frames are missing. */
enum unspool_end {
    UNSPOOL_END_WHOLE = 0,            /* at the entry of the program, a thread or a fiber */
    UNSPOOL_END_FULL = 1,             /* no room for more frames */
    UNSPOOL_END_NO_RULE = 2,          /* in code that has no unwind information */
    UNSPOOL_END_BAD_RULE = 3,         /* its information is corrupt, or needs a lost register */
    UNSPOOL_END_UNREADABLE = 4,       /* the rest of the stack can't be read */
    UNSPOOL_END_BAD_ADDRESS = 5,      /* a return address does not point at code */
    UNSPOOL_END_LOOP = 6,             /* the stack leads back into itself */
    UNSPOOL_END_NO_FRAME_POINTER = 7, /* a chain of frame pointers ended before the stack did */
};

/* A few words for a reason, such as "no unwind information". Static. Safe in a signal handler. */
UNSPOOL_API const char *unspool_end_name(enum unspool_end end);

/* What is known of a frame besides its address. */
enum unspool_frame_flag {
    /* The address is the next instruction to run. Without this flag it is a return address, and
     * the call to name is one byte before it. */
    UNSPOOL_FRAME_INTERRUPTED = 1,
    /* The frame's callee has no unwind information, so this frame was found from its code. */
    UNSPOOL_FRAME_INFERRED = 2,
    /* Of a stack id: the frame's library has been unloaded, so its address means nothing now. */
    UNSPOOL_FRAME_UNLOADED = 4,
};

#endif
