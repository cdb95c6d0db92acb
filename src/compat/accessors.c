/* What a personality routine, a stop function or a trace function may ask of a context.
 *
 * The context is ours or libgcc's, which have one layout. Any other goes back to its own library.
 */
#include <stdlib.h>

#include "compat/context.h"
#include "compat/original.h"

/* libgcc's flags are at the top of their word. The libunwinds have an address there. */
static bool is_foreign(const struct _Unwind_Context *context)
{
    return __builtin_expect(!(context->flags & CONTEXT_EXTENDED) || (uint32_t)context->flags, 0);
}

#define FOREIGN(function) ORIGINAL_BY(usp_original_find, NULL, function)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the compiler's header */

static uint64_t *place_of(struct _Unwind_Context *context, int column)
{
    if (column < 0 || column >= COLUMN_COUNT)
        abort();
    uint64_t *entry = &context->registers[column];
    return context->by_value[column] ? entry : (uint64_t *)*entry;
}

EXPORTED _Unwind_Word _Unwind_GetGR(struct _Unwind_Context *context, int column)
{
    if (is_foreign(context))
        return FOREIGN(_Unwind_GetGR)(context, column);
    /* AArch64 has a column for the length of its vectors, which libgcc asks of the CPU. */
    enum { COLUMN_VECTOR_LENGTH = 46 };
    if (SAVED_VECTOR_COUNT != 0 && column == COLUMN_VECTOR_LENGTH)
        return ORIGINAL_BY(usp_original_load, LIBGCC, _Unwind_GetGR)(context, column);
    return *place_of(context, column);
}

EXPORTED void _Unwind_SetGR(struct _Unwind_Context *context, int column, _Unwind_Word value)
{
    if (is_foreign(context))
        FOREIGN(_Unwind_SetGR)(context, column, value);
    else
        *place_of(context, column) = value;
}

EXPORTED _Unwind_Ptr _Unwind_GetIP(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetIP)(context) : context->pc;
}

EXPORTED _Unwind_Ptr _Unwind_GetIPInfo(struct _Unwind_Context *context, int *interrupted)
{
    if (is_foreign(context))
        return FOREIGN(_Unwind_GetIPInfo)(context, interrupted);
    *interrupted = context_is_interrupted(context);
    return context->pc;
}

EXPORTED void _Unwind_SetIP(struct _Unwind_Context *context, _Unwind_Ptr pc)
{
    if (is_foreign(context))
        FOREIGN(_Unwind_SetIP)(context, pc);
    else
        context->pc = pc;
}

EXPORTED _Unwind_Word _Unwind_GetCFA(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetCFA)(context) : context->cfa;
}

EXPORTED void *_Unwind_GetLanguageSpecificData(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetLanguageSpecificData)(context)
                               : (void *)context->lsda;
}

EXPORTED _Unwind_Ptr _Unwind_GetRegionStart(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetRegionStart)(context) : context->function;
}

EXPORTED _Unwind_Ptr _Unwind_GetDataRelBase(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetDataRelBase)(context) : context->data_base;
}

EXPORTED _Unwind_Ptr _Unwind_GetTextRelBase(struct _Unwind_Context *context)
{
    return is_foreign(context) ? FOREIGN(_Unwind_GetTextRelBase)(context) : context->text_base;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
