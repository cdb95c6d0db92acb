/* Exceptions and forced unwinding, as the Itanium C++ ABI has them.
 *
 * 1. An exception in flight holds exactly what libgcc would put there: the stop function or 0 in
 *    `private_1`, and its argument or the handler frame's identity in `private_2`. So any copy of
 *    libgcc may resume an exception of ours, and we may resume any of theirs.
 * 2. At a frame with no sure plan, libgcc takes over from the call that is running. It passes again
 *    through frames that have nothing to run, but no stop function sees a frame twice.
 */
#include <stdlib.h>

#include "compat/plan.h"

enum { ABI_VERSION = 1 };

/* Not a reason that the ABI has. */
#define ASK_LIBGCC ((_Unwind_Reason_Code)-1)

static bool is_foreseen(const struct plan *plan)
{
    return plan_personality(plan) == plan->foreseen_personality;
}

/* The plan of the first frame from here on that may have something to run, or leads nowhere. */
static inline __attribute__((always_inline)) const struct plan *
skip_idle_frames(struct _Unwind_Context *context, struct plan_scratch *scratch)
{
    const struct plan *plan;
    do
        plan = plan_for(context, FOR_EXCEPTION, scratch);
    while (is_foreseen(plan) && !plan->cleanup && plan_step(plan, context, NULL));
    return plan;
}

static inline _Unwind_Reason_Code ask_personality(const struct plan *plan, _Unwind_Action actions,
                                                  struct _Unwind_Exception *exception,
                                                  struct _Unwind_Context *context)
{
    _Unwind_Personality_Fn personality = (_Unwind_Personality_Fn)plan_personality(plan);
    if (personality && !is_foreseen(plan)) {
        plan_describe(plan, context);
        return personality(ABI_VERSION, actions, exception->exception_class, exception, context);
    }
    if (!personality || !plan->cleanup || (actions & _UA_SEARCH_PHASE))
        return _URC_CONTINUE_UNWIND;
    context->registers[__builtin_eh_return_data_regno(0)] = (uintptr_t)exception;
    context->registers[__builtin_eh_return_data_regno(1)] = 0;
    context->pc = plan->cleanup;
    return _URC_INSTALL_CONTEXT;
}

/* Runs the frame's landing pad, if its personality routine says so. */
static inline _Unwind_Reason_Code visit(const struct plan *plan, _Unwind_Action actions,
                                        struct _Unwind_Exception *exception,
                                        struct _Unwind_Context *context)
{
    _Unwind_Reason_Code reason = ask_personality(plan, actions, exception, context);
    if (reason == _URC_INSTALL_CONTEXT && (actions & _UA_CLEANUP_PHASE))
        usp_context_install(context->registers, context->registers[COLUMN_SP] + plan->args_size,
                            context->pc);
    return reason;
}

/* `plan` is that of the context's frame, in both phases. */
static _Unwind_Reason_Code search(struct _Unwind_Exception *exception,
                                  struct _Unwind_Context context, const struct plan *plan)
{
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    for (;; plan = skip_idle_frames(&context, &scratch)) {
        _Unwind_Reason_Code reason = visit(plan, _UA_SEARCH_PHASE, exception, &context);
        if (reason == _URC_HANDLER_FOUND) {
            exception->private_1 = 0;
            exception->private_2 = context_identity(&context);
            return reason;
        }
        if (reason != _URC_CONTINUE_UNWIND)
            return _URC_FATAL_PHASE1_ERROR;
        if (!plan_step(plan, &context, NULL))
            return plan_ends_stack(plan, &context) ? _URC_END_OF_STACK : ASK_LIBGCC;
    }
}

static _Unwind_Reason_Code clean_up(struct _Unwind_Exception *exception,
                                    struct _Unwind_Context *context, const struct plan *plan,
                                    struct plan_scratch *scratch)
{
    for (;; plan = skip_idle_frames(context, scratch)) {
        bool handles = plan->personality && context_identity(context) == exception->private_2;
        _Unwind_Action actions = _UA_CLEANUP_PHASE | (handles ? _UA_HANDLER_FRAME : 0);
        if (visit(plan, actions, exception, context) != _URC_CONTINUE_UNWIND || handles)
            return _URC_FATAL_PHASE2_ERROR;
        if (!plan_step(plan, context, NULL))
            return ASK_LIBGCC;
    }
}

void __asan_handle_no_return(void) __attribute__((weak, visibility("default")));

_Unwind_Reason_Code usp_raise(struct _Unwind_Exception *exception, struct _Unwind_Context *context)
{
    /* AddressSanitizer clears the stack's red zones in a wrapper that we may come before. */
    if (__asan_handle_no_return)
        __asan_handle_no_return();
    _Unwind_Reason_Code reason = ASK_LIBGCC;
    if (!cpu_has_state_to_unwind()) {
        struct plan_scratch scratch;
        plan_scratch_begin(&scratch);
        context_begin(context);
        const struct plan *plan = skip_idle_frames(context, &scratch);
        reason = search(exception, *context, plan);
        if (reason == _URC_HANDLER_FOUND)
            reason = clean_up(exception, context, plan, &scratch);
    }
    if (reason != ASK_LIBGCC)
        return reason;
    __auto_type raise = ORIGINAL_BY(usp_original_load, LIBGCC, _Unwind_RaiseException);
    return raise ? raise(exception) : _URC_FATAL_PHASE1_ERROR;
}

/* Stands between libgcc and a stop function that has seen the frames before `first`. */
struct relay {
    _Unwind_Stop_Fn stop;
    void *argument;
    const struct _Unwind_Context *first; /* NULL once it has come */
};

static _Unwind_Reason_Code relay_stop(int version, _Unwind_Action actions,
                                      _Unwind_Exception_Class class,
                                      struct _Unwind_Exception *exception,
                                      struct _Unwind_Context *context, void *data)
{
    /* A landing pad comes back with the exception alone, after the relay is gone. */
    struct relay *relay = data;
    exception->private_1 = (uintptr_t)relay->stop;
    exception->private_2 = (uintptr_t)relay->argument;
    if (!context_has_come(&relay->first, context) && !(actions & _UA_END_OF_STACK))
        return _URC_NO_REASON;
    return relay->stop(version, actions, class, exception, context, relay->argument);
}

static _Unwind_Reason_Code force_by_libgcc(struct _Unwind_Exception *exception, struct relay relay)
{
    __auto_type force = ORIGINAL_BY(usp_original_load, LIBGCC, _Unwind_ForcedUnwind);
    return force ? force(exception, relay_stop, &relay) : _URC_FATAL_PHASE2_ERROR;
}

_Unwind_Reason_Code usp_force(struct _Unwind_Exception *exception, _Unwind_Stop_Fn stop,
                              void *argument, struct _Unwind_Context *context)
{
    const _Unwind_Action actions = _UA_FORCE_UNWIND | _UA_CLEANUP_PHASE;
    exception->private_1 = (uintptr_t)stop;
    exception->private_2 = (uintptr_t)argument;
    context_begin(context);
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    while (!cpu_has_state_to_unwind()) {
        const struct plan *plan = plan_for(context, FOR_EXCEPTION, &scratch);
        struct _Unwind_Context caller = *context;
        bool is_last = !plan_step(plan, &caller, NULL);
        if (is_last && !plan_ends_stack(plan, context))
            break;
        plan_describe(plan, context);
        if (stop(ABI_VERSION, actions | (is_last ? _UA_END_OF_STACK : 0),
                 exception->exception_class, exception, context, argument) != _URC_NO_REASON)
            return _URC_FATAL_PHASE2_ERROR;
        if (is_last)
            return _URC_END_OF_STACK;
        if (visit(plan, actions, exception, context) != _URC_CONTINUE_UNWIND)
            return _URC_FATAL_PHASE2_ERROR;
        *context = caller;
    }
    return force_by_libgcc(exception, (struct relay){stop, argument, context});
}

void usp_resume(struct _Unwind_Exception *exception, struct _Unwind_Context *context)
{
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    context_begin(context);
    if (exception->private_1) {
        usp_force(exception, (_Unwind_Stop_Fn)exception->private_1, (void *)exception->private_2,
                  context);
    } else if (cpu_has_state_to_unwind() ||
               clean_up(exception, context, skip_idle_frames(context, &scratch), &scratch) ==
                   ASK_LIBGCC) {
        __auto_type resume = ORIGINAL_BY(usp_original_load, LIBGCC, _Unwind_Resume);
        if (resume)
            resume(exception);
    }
    abort();
}

_Unwind_Reason_Code usp_rethrow(struct _Unwind_Exception *exception,
                                struct _Unwind_Context *context)
{
    if (exception->private_1)
        usp_resume(exception, context);
    return usp_raise(exception, context);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the compiler's header */
EXPORTED void _Unwind_DeleteException(struct _Unwind_Exception *exception)
{
    if (exception->exception_cleanup)
        exception->exception_cleanup(_URC_FOREIGN_EXCEPTION_CAUGHT, exception);
}
