/* _Unwind_Backtrace. It gives libgcc's frames, down to the one with pc 0 that ends a whole stack.
 */
#include "compat/plan.h"

/* Stands between libgcc and a trace function that has seen the frames before `first`. */
struct relay {
    _Unwind_Trace_Fn visit;
    void *argument;
    const struct _Unwind_Context *first; /* NULL once it has come */
    bool has_seen_first;
};

static _Unwind_Reason_Code relay_visit(struct _Unwind_Context *context, void *data)
{
    struct relay *relay = data;
    bool was_awaited = relay->first;
    if (!context_has_come(&relay->first, context) || (was_awaited && relay->has_seen_first))
        return _URC_NO_REASON;
    return relay->visit(context, relay->argument);
}

static _Unwind_Reason_Code trace_by_libgcc(struct relay relay)
{
    __auto_type trace = ORIGINAL_BY(usp_original_load, LIBGCC, _Unwind_Backtrace);
    return trace ? trace(relay_visit, &relay) : _URC_FATAL_PHASE1_ERROR;
}

_Unwind_Reason_Code usp_trace(_Unwind_Trace_Fn visit, void *argument,
                              struct _Unwind_Context *context)
{
    context_begin(context);
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    for (;;) {
        const struct plan *plan = plan_for(context, FOR_TRACE, &scratch);
        bool is_last = plan->kind >= PLAN_ABSENT;
        if (is_last && !plan_ends_stack(plan, context))
            return trace_by_libgcc((struct relay){visit, argument, context, false});
        plan_describe(plan, context);
        if (visit(context, argument) != _URC_NO_REASON)
            return _URC_FATAL_PHASE1_ERROR;
        if (is_last)
            return _URC_END_OF_STACK;
        if (!plan_step(plan, context, NULL))
            return trace_by_libgcc((struct relay){visit, argument, context, true});
    }
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the compiler's header */
EXPORTED void *_Unwind_FindEnclosingFunction(void *return_address)
{
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    struct _Unwind_Context context = {.pc = (uintptr_t)return_address};
    uint64_t function = plan_for(&context, FOR_TRACE, &scratch)->function;
    return (void *)(function ? function : usp_libgcc_function_at(context_lookup_pc(&context)));
}
