/* Making plans from CFI, and keeping them. See plan.h. */
#include "compat/plan.h"

#include "compat/lsda.h"

struct memo usp_plans = {.size = 16 << 20};

static bool list_vectors(const struct cfi *cfi, const struct fde *fde, uint64_t address,
                         struct plan *plan)
{
    struct row row;
    uint64_t args_size;
    if (!usp_cfi_columns_at(cfi, fde, address, COLUMN_FIRST_VECTOR, &row, &args_size))
        return false;
    for (int i = 0; i < SAVED_VECTOR_COUNT; i++) {
        struct location location = usp_row_location(NATIVE_ARCH, &row, i);
        if (location.kind == LOCATION_SAME)
            continue;
        if (location.kind != LOCATION_OFFSET || location.operand >= 0 ||
            location.operand < INT16_MIN)
            return false;
        plan->vector_offsets[i] = (int16_t)location.operand;
        plan->saves_vectors = true;
    }
    return true;
}

static enum plan_kind read_fde(const struct cfi *cfi, const struct fde *fde, uint64_t address,
                               struct plan *plan)
{
    struct cfi_handlers handlers;
    struct row row;
    uint64_t args_size, bias = cfi->elf->bias;
    plan->function = fde->start + bias;
    plan->function_size = fde->end - fde->start;
    if (!usp_cfi_handlers(cfi, fde, &handlers) ||
        !usp_cfi_columns_at(cfi, fde, address, 0, &row, &args_size) || args_size > UINT32_MAX ||
        (SAVED_VECTOR_COUNT != 0 && !list_vectors(cfi, fde, address, plan)))
        return PLAN_UNSURE;
    plan->args_size = args_size;
    plan->lsda = handlers.lsda ? handlers.lsda + bias : 0;
    plan->personality = handlers.personality ? handlers.personality + bias : 0;
    plan->personality_is_indirect = handlers.personality && handlers.personality_is_indirect;

    if (usp_saves_list(&row, &plan->saves) && row.cfa_register < ROW_COLUMNS)
        return PLAN_SAVES;
    enum rule_kind kind = usp_row_pack(NATIVE_ARCH, &row).kind;
    if (kind == RULE_SIGNAL)
        return PLAN_SIGNAL;
    if (kind == RULE_END) {
        plan->saves.count = 0;
        return PLAN_OUTERMOST;
    }
    plan->row = row;
    plan->bias = bias;
    return PLAN_ROW;
}

/* musl's has no CFI, nor has AArch64's. */
static bool is_signal_trampoline(uint64_t pc)
{
    struct bytes code = NATIVE_ARCH->sigreturn_code;
    return usp_memory_readable(pc, code.size) &&
           bytes_equal((struct bytes){(const uint8_t *)pc, code.size}, code);
}

static void make_plan(const struct _Unwind_Context *context, bool reads_lsda, struct plan *plan)
{
    uint64_t address = context_lookup_pc(context);
    struct module module;
    Elf64_Phdr header;
    struct cfi cfi;
    struct fde fde;
    memset(plan, 0, offsetof(struct plan, saves.each));
    if (usp_module_find(address, &module) &&
        usp_elf_find_segment(&module.elf, PT_GNU_EH_FRAME, &header) &&
        usp_cfi_open_eh_frame(&cfi, NATIVE_ARCH, &module.elf) &&
        usp_cfi_find_fde(&cfi, address - module.elf.bias, &fde))
        plan->kind = read_fde(&cfi, &fde, address - module.elf.bias, plan);
    else
        plan->kind = is_signal_trampoline(context->pc) ? PLAN_SIGNAL : PLAN_ABSENT;
    if (reads_lsda && plan->personality)
        usp_lsda_foresee(&module.elf, address, plan);
}

static size_t plan_size(const struct plan *plan)
{
    if (plan->kind == PLAN_ROW)
        return offsetof(struct plan, bias) + sizeof plan->bias;
    return offsetof(struct plan, saves) + saves_size(&plan->saves);
}

/* Setting up the records and the memo costs more than one throw or trace does without them. */
static bool is_worth_keeping(void)
{
    static _Atomic int plans_to_forget = 64;
    return plans_to_forget <= 0 || plans_to_forget-- <= 0;
}

const struct plan *usp_plan_learn(struct _Unwind_Context *context, enum plan_use use,
                                  struct plan *scratch)
{
    static const struct plan beyond_outermost = {.kind = PLAN_ABSENT};
    if (!context->pc)
        return &beyond_outermost;
    struct frame frame = context_frame(context);
    context->module = is_worth_keeping() ? usp_saves_module(&frame) : NULL;
    const struct plan *plan = context->module ? plan_recall(context, use) : NULL;
    if (plan)
        return plan;
    make_plan(context, context->module && use == FOR_EXCEPTION, scratch);
    if (context->module)
        usp_memo_add(&usp_plans, plan_key(context, use),
                     (struct bytes){(const uint8_t *)scratch, plan_size(scratch)});
    return scratch;
}
