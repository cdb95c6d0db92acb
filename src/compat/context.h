/* A frame with all its registers: what the Itanium interface calls a context.
 *
 * 1. Its layout is libgcc's, which libgcc keeps fixed for its own static copies. Contexts cross
 *    between unwinders in both directions: glibc cancels a thread with libgcc_s whatever is
 *    preloaded, and a module built with -static-libgcc has accessors of its own.
 * 2. Ours hold every register by value. libgcc's accessors then never look at their table of
 *    register sizes, which is empty until that copy of libgcc has unwound something itself.
 *
 * Each CPU's cpu.h gives:
 *
 *   CONTEXT_SIZE, COLUMN_*      a context's size, for assembly, and DWARF register numbers
 *   SAVED_VECTOR_COUNT          how many vector registers a callee must preserve
 *   cpu_has_state_to_unwind()   whether leaving frames takes more than setting registers
 *   cpu_leave_signal_frame()    fetches those vector registers, and returns libgcc's CFA
 */
#pragma once

#include <unwind.h>

#include "arch/step.h"
#include "capture/module_record.h"

#ifdef __x86_64__
#include "compat/x86_64/cpu.h"
#else
#include "compat/aarch64/cpu.h"
#endif

#define EXPORTED     __attribute__((visibility("default")))
#define FOR_ASSEMBLY __attribute__((used))

#define CONTEXT_INTERRUPTED (1ULL << 63)
#define CONTEXT_EXTENDED    (1ULL << 62) /* `by_value` is there */

struct _Unwind_Context {
    uint64_t registers[COLUMN_COUNT]; /* each a value, or where it is saved */
    uint64_t cfa;                     /* the callee's */
    uint64_t pc;
    uint64_t lsda, text_base, data_base, function;
    uint64_t flags, version, args_size;
    uint8_t by_value[COLUMN_COUNT];

    /* Only ours have these. */
    const struct module_record *module; /* that an earlier frame lay in, and so is loaded */
    uint64_t ucontext;                  /* if interrupted: where the kernel saved the registers */
};

_Static_assert(sizeof(struct _Unwind_Context) == CONTEXT_SIZE, "assembly makes room for one");

/* Completes a context that has only its registers. */
static inline void context_begin(struct _Unwind_Context *context)
{
    context->cfa = context->registers[COLUMN_SP];
    context->pc = context->registers[COLUMN_RA];
    context->text_base = context->data_base = context->version = context->args_size = 0;
    context->flags = CONTEXT_EXTENDED;
    memset(context->by_value, 1, sizeof context->by_value);
    context->module = NULL;
}

static inline bool context_is_interrupted(const struct _Unwind_Context *context)
{
    return context->flags & CONTEXT_INTERRUPTED;
}

static inline struct frame context_frame(const struct _Unwind_Context *context)
{
    return (struct frame){context->pc, .interrupted = context_is_interrupted(context)};
}

static inline uint64_t context_lookup_pc(const struct _Unwind_Context *context)
{
    struct frame frame = context_frame(context);
    return frame_lookup_pc(&frame);
}

/* For a second pass over a stack: whether it has reached `*awaited`, which then becomes NULL. */
static inline bool context_has_come(const struct _Unwind_Context **awaited,
                                    const struct _Unwind_Context *context)
{
    if (*awaited && (*awaited)->cfa == context->cfa && (*awaited)->pc == context->pc)
        *awaited = NULL;
    return !*awaited;
}

/* Tells a frame from the others on its stack. An exception carries this for its handler's frame,
 * and libgcc may take over the exception, so it is libgcc's formula. */
static inline uint64_t context_identity(const struct _Unwind_Context *context)
{
    return context->cfa - context_is_interrupted(context);
}

/* Loads a context's `registers`, and goes on at `pc`. */
_Noreturn void usp_context_install(const uint64_t *registers, uint64_t sp, uint64_t pc);

/* An exported function that needs its caller's registers is a stub in entry.c. It passes its own
 * arguments to one of these, and then the caller's frame, which lacks context_begin. */
FOR_ASSEMBLY _Unwind_Reason_Code usp_raise(struct _Unwind_Exception *exception,
                                           struct _Unwind_Context *context);
FOR_ASSEMBLY _Unwind_Reason_Code usp_rethrow(struct _Unwind_Exception *exception,
                                             struct _Unwind_Context *context);
FOR_ASSEMBLY void usp_resume(struct _Unwind_Exception *exception, struct _Unwind_Context *context);
FOR_ASSEMBLY _Unwind_Reason_Code usp_force(struct _Unwind_Exception *exception,
                                           _Unwind_Stop_Fn stop, void *argument,
                                           struct _Unwind_Context *context);
FOR_ASSEMBLY _Unwind_Reason_Code usp_trace(_Unwind_Trace_Fn visit, void *argument,
                                           struct _Unwind_Context *context);
