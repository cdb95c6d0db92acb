/* A plan: all that there is to know of a frame at one pc. Async-signal-safe, and takes no lock.
 *
 * 1. A plan comes from a loaded module's .eh_frame_hdr and .eh_frame, as libgcc's answer would.
 *    Nothing is inferred, and what can't be followed exactly says so.
 * 2. Plans are kept by pc and module record, so a library that is unloaded takes its plans with it.
 */
#pragma once

#include "capture/memo.h"
#include "capture/saves.h"
#include "compat/context.h"
#include "compat/original.h"

enum plan_kind {
    PLAN_SAVES,     /* nearly every frame */
    PLAN_ROW,       /* one that needs its full row */
    PLAN_SIGNAL,    /* a signal trampoline */
    PLAN_OUTERMOST, /* there is no caller, and `saves` gives only the CFA */
    PLAN_ABSENT,    /* no module has an FDE for it, but one may have been registered with libgcc */
    PLAN_UNSURE,    /* its FDE is beyond us */
};

/* Addresses are run-time ones, and 0 where there is none. */
struct plan {
    uint64_t function, lsda, personality;
    /* This routine would do nothing here but run `cleanup`, if that is not 0. See lsda.h. */
    uint64_t foreseen_personality, cleanup;
    uint32_t function_size, args_size;
    uint8_t kind;
    bool personality_is_indirect;
    bool saves_vectors;
    int16_t vector_offsets[SAVED_VECTOR_COUNT]; /* from the CFA; 0 if not saved */
    union {
        struct saves saves;
        struct {
            struct row row;
            uint64_t bias;
        };
    };
};

/* Where plans are made. One lasts for one call, and starts with plan_scratch_begin. */
struct plan_scratch {
    bool has_module; /* that of the last plan, which the next is likely to share */
    struct module module;
    struct cfi cfi;
    struct fde fde;
    struct plan plan;
};

static inline void plan_scratch_begin(struct plan_scratch *scratch)
{
    scratch->has_module = false;
}

/* Only an exception's plan is worth a look at the LSDA. The last is for plan.c alone. */
enum plan_use { FOR_TRACE = 0, FOR_EXCEPTION = 2, FOR_NO_BUILD_ID = 4 };

extern __attribute__((visibility("hidden"))) struct memo usp_plans;

static inline struct memo_key plan_key(const struct _Unwind_Context *context, enum plan_use use)
{
    return (struct memo_key){context->pc, context->module->number,
                             use | context_is_interrupted(context)};
}

static inline const struct plan *plan_recall(const struct _Unwind_Context *context,
                                             enum plan_use use)
{
    return (const struct plan *)usp_memo_find(&usp_plans, plan_key(context, use)).data;
}

/* plan_for, for a frame that is new or in another module. */
const struct plan *usp_plan_learn(struct _Unwind_Context *context, enum plan_use use,
                                  struct plan_scratch *scratch);

/* The plan for the context's frame, which lies in `scratch` if it was not known. */
static inline __attribute__((always_inline)) const struct plan *
plan_for(struct _Unwind_Context *context, enum plan_use use, struct plan_scratch *scratch)
{
    /* A key names its module, so finding it proves that the frame lies there. */
    const struct plan *plan = context->module ? plan_recall(context, use) : NULL;
    return __builtin_expect(plan != NULL, 1) ? plan : usp_plan_learn(context, use, scratch);
}

/* For a frame that plan_step can't leave: whether libgcc could not either. */
static inline bool plan_ends_stack(const struct plan *plan, const struct _Unwind_Context *context)
{
    return plan->kind == PLAN_ABSENT &&
           !(context->pc && usp_libgcc_function_at(context_lookup_pc(context)));
}

/* The routine may lie in a library that was loaded again elsewhere, so its address is not kept. */
static inline uint64_t plan_personality(const struct plan *plan)
{
    return plan->personality_is_indirect ? memory_peek_word(plan->personality) : plan->personality;
}

/* Lets the accessors see the frame's function. */
static inline void plan_describe(const struct plan *plan, struct _Unwind_Context *context)
{
    context->function = plan->function;
    context->lsda = plan->lsda;
}

static inline void plan_restore_vectors(const struct plan *plan, struct _Unwind_Context *context)
{
    for (int i = 0; i < SAVED_VECTOR_COUNT && plan->saves_vectors; i++)
        if (plan->vector_offsets[i])
            context->registers[COLUMN_FIRST_VECTOR + i] =
                memory_peek_word(context->cfa + plan->vector_offsets[i]);
}

static inline uint64_t plan_cfa(const struct plan *plan, const struct _Unwind_Context *context)
{
    /* A branch, unlike an index, lets the CPU go on before the plan has been read. */
    if (__builtin_expect(plan->saves.cfa_register == COLUMN_SP, 1)) {
        __asm__("");
        return context->registers[COLUMN_SP] + plan->saves.cfa_offset;
    }
    return context->registers[plan->saves.cfa_register] + plan->saves.cfa_offset;
}

/* plan_step for any kind but PLAN_SAVES. It checks what it reads. */
bool usp_plan_step_slowly(const struct plan *plan, struct _Unwind_Context *context,
                          uint64_t *saved_at);

/* Moves the context to the caller, whose pc is 0 after the outermost frame. Updates where each
 * register is saved, unless `saved_at` is NULL. False, with nothing changed, if it can't. */
static inline __attribute__((always_inline)) bool
plan_step(const struct plan *plan, struct _Unwind_Context *context, uint64_t *saved_at)
{
    if (__builtin_expect(plan->kind != PLAN_SAVES, 0))
        return usp_plan_step_slowly(plan, context, saved_at);
    const struct saves *saves = &plan->saves;
    uint64_t cfa = plan_cfa(plan, context);
    context->pc = memory_peek_word(cfa - saves->ra_offset) & native_pc_mask();
    context->registers[COLUMN_RA] = context->pc;
    context->registers[COLUMN_SP] = context->cfa = cfa;
    context->flags = CONTEXT_EXTENDED;
    for (const struct save *save = saves->each, *end = save + saves->count; save < end; save++) {
        context->registers[save->column] = memory_peek_word(cfa - save->offset);
        if (saved_at)
            saved_at[save->column] = cfa - save->offset;
    }
    if (saved_at)
        saved_at[COLUMN_RA] = cfa - saves->ra_offset;
    plan_restore_vectors(plan, context);
    return true;
}

/* A context's general registers as the walker has them, and back. */
void usp_context_to_registers(const struct _Unwind_Context *context, struct registers *registers);
void usp_context_from_registers(struct _Unwind_Context *context, const struct registers *registers,
                                bool interrupted);
