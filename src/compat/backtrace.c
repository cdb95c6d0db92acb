/* backtrace and unw_backtrace are unspool_backtrace. Their stubs jump, so as to leave no frame. */
#include "compat/backtrace.h"

#include <unspool.h>

#include "compat/context.h"

/* Many programs take one trace, for which setting up the caches would be most of the cost. */
static int first_backtrace(void **frames, int size)
{
    backtrace_fn *expected = first_backtrace;
    atomic_compare_exchange_strong(&usp_unw_backtrace, &expected, unspool_backtrace);
    usp_backtrace = unspool_backtrace;
    const struct unspool_options options = {sizeof options, .skip = 1,
                                            .layers_off = UNSPOOL_LAYER_RULE_CACHE};
    return unspool_capture(&options, frames, size, NULL);
}

FOR_ASSEMBLY backtrace_fn *_Atomic usp_backtrace = first_backtrace;
FOR_ASSEMBLY backtrace_fn *_Atomic usp_unw_backtrace = first_backtrace;
