/* libunwind's local cursor. Profilers call it from signal handlers, so every read is checked, and a
 * frame with no plan is the walker's to work out.
 */
#include "compat/x86_64/cursor.h"

#include <errno.h>
#include <sys/syscall.h>

#include "capture/self.h"
#include "report/namer.h"

enum { COLUMN_CFA = COLUMN_RA + 1 }; /* libunwind's other name for sp */

/* Only the kernel stores the code segment's selector. */
static bool is_from_kernel(const ucontext_t *saved)
{
    enum { USER_CODE_SELECTOR = 0x33 };
    return (uint16_t)saved->uc_mcontext.gregs[REG_CSGSFS] == USER_CODE_SELECTOR;
}

int usp_cursor_init_local2(struct cursor *cursor, ucontext_t *saved, int flags)
{
    if (flags & ~UNW_INIT_SIGNAL_FRAME)
        return -UNW_EINVAL;
    struct _Unwind_Context *context = &cursor->context;
    for (unsigned i = 0; i <= COLUMN_RA; i++) {
        cursor->saved_at[i] = (uintptr_t)saved + 8 * NATIVE_ARCH->ucontext_word[i];
        context->registers[i] = memory_peek_word(cursor->saved_at[i]);
    }
    context_begin(context);
    context->flags |= flags || is_from_kernel(saved) ? CONTEXT_INTERRUPTED : 0;
    context->ucontext = 0;
    cursor->mark = CURSOR_MARK;
    cursor->readable_page = 0;
    usp_own_stack_reach(context->cfa);
    return 0;
}

static __attribute__((noinline)) int step_by_walker(struct cursor *cursor)
{
    struct self self;
    struct walk walk;
    struct registers registers;
    usp_self_open(&self);
    usp_context_to_registers(&cursor->context, &registers);
    usp_walk_prepare(&walk, NATIVE_ARCH, &registers, WALK_GENERAL);
    walk.frame.interrupted = context_is_interrupted(&cursor->context);
    usp_walk_resume(&walk, &self.space, &walk.frame);
    if (!usp_walk_next(&walk))
        return walk.end == UNSPOOL_END_WHOLE ? 0 : -UNW_EBADFRAME;

    for (unsigned i = 0; i <= COLUMN_RA; i++)
        if (!register_known(&walk.registers, i) || walk.registers.value[i] != registers.value[i])
            cursor->saved_at[i] = 0;
    usp_context_from_registers(&cursor->context, &walk.registers, walk.frame.interrupted);
    return 1;
}

static bool may_follow(struct cursor *cursor, const struct plan *plan)
{
    if (plan->kind != PLAN_SAVES)
        return true;
    uint64_t cfa = plan_cfa(plan, &cursor->context), lowest = cfa - plan->saves.deepest;
    if (cfa <= cursor->context.registers[COLUMN_SP])
        return false;
    if (own_stack_holds(lowest) && own_stack_holds(cfa - 1))
        return true;
    bool is_readable = (cursor->readable_page && memory_page_of(lowest) == cursor->readable_page &&
                        memory_page_of(cfa - 1) == cursor->readable_page) ||
                       (usp_own_stack_reach(lowest) && own_stack_holds(cfa - 1)) ||
                       usp_memory_readable(lowest, plan->saves.deepest);
    cursor->readable_page = is_readable ? memory_page_of(cfa - 1) : 0;
    return is_readable;
}

/* A call through a null pointer leaves a frame too. */
static bool is_on_frame(const struct _Unwind_Context *context)
{
    return context->pc || context_is_interrupted(context);
}

int usp_cursor_step(struct cursor *cursor)
{
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    struct _Unwind_Context *context = &cursor->context;
    const struct plan *plan = plan_for(context, FOR_TRACE, &scratch);
    context->args_size = 0;
    if (may_follow(cursor, plan) && plan_step(plan, context, cursor->saved_at))
        return is_on_frame(context);
    return is_on_frame(context) ? step_by_walker(cursor) : 0;
}

int usp_cursor_get_reg(struct cursor *cursor, int number, uint64_t *value)
{
    if (number < 0 || number > COLUMN_CFA)
        return -UNW_EBADREG;
    const struct _Unwind_Context *context = &cursor->context;
    *value = number == COLUMN_RA ? context->pc
                                 : context->registers[number == COLUMN_CFA ? COLUMN_SP : number];
    return 0;
}

int usp_cursor_set_reg(struct cursor *cursor, int number, uint64_t value)
{
    enum { EXCEPTION_ARGUMENTS = 2 }; /* rax and rdx, which are only for unw_resume */
    if (number < 0 || number > COLUMN_CFA)
        return -UNW_EBADREG;
    if (number == COLUMN_SP || number == COLUMN_CFA)
        return -UNW_EREADONLYREG;
    cursor->context.registers[number] = value;
    if (number == COLUMN_RA)
        cursor->context.pc = value;
    if (number >= EXCEPTION_ARGUMENTS && cursor->saved_at[number])
        *(any_word *)cursor->saved_at[number] = value;
    return 0;
}

int usp_cursor_get_save_loc(struct cursor *cursor, int number, struct unw_save_loc *place)
{
    uint64_t kept = NATIVE_ARCH->callee_saved | REGISTER_BIT(COLUMN_RA);
    bool is_kept = number >= 0 && number <= COLUMN_RA && (kept & REGISTER_BIT(number));
    place->address = is_kept ? cursor->saved_at[number] : 0;
    place->type = place->address ? UNW_SLT_MEMORY : UNW_SLT_NONE;
    return 0;
}

/* libunwind says so of the frame that the signal interrupted, not of the trampoline. */
int usp_cursor_is_signal_frame(struct cursor *cursor)
{
    return context_is_interrupted(&cursor->context) && cursor->context.ucontext;
}

int usp_cursor_get_proc_info(struct cursor *cursor, struct unw_proc_info *info)
{
    enum { FORMAT_TABLE = 1 };
    struct plan_scratch scratch;
    plan_scratch_begin(&scratch);
    const struct plan *plan = plan_for(&cursor->context, FOR_TRACE, &scratch);
    /* As with libunwind, a caller that asks is taken to resume at a landing pad. */
    cursor->context.args_size = plan->args_size;
    if (plan->function)
        *info = (struct unw_proc_info){plan->function, plan->function + plan->function_size,
                                       plan->lsda, plan_personality(plan), .format = FORMAT_TABLE};
    else /* libunwind makes up a function of one byte */
        *info = (struct unw_proc_info){cursor->context.pc, .end = cursor->context.pc + 1};
    return 0;
}

int usp_cursor_get_proc_name(struct cursor *cursor, char *name, size_t size, uint64_t *offset)
{
    if (!size)
        return -UNW_ENOMEM;
    int saved_errno = errno;
    struct namer namer = {0};
    struct frame frame = context_frame(&cursor->context);
    struct frame_label named =
        usp_name_frame(&namer, frame_word(&frame), usp_module_number(frame_lookup_pc(&frame)));
    size_t length = named.symbol.size < size ? named.symbol.size : size - 1;
    bytes_copy(named.symbol, 0, name, length);
    name[length] = '\0';
    usp_namer_release(&namer);
    errno = saved_errno;
    if (!named.symbol.size)
        return -UNW_ENOINFO;
    if (offset)
        *offset = named.offset;
    return length < named.symbol.size ? -UNW_ENOMEM : 0;
}

void usp_cursor_store(const struct cursor *cursor, ucontext_t *saved)
{
    for (unsigned i = 0; i <= COLUMN_RA; i++)
        ((any_word *)saved)[NATIVE_ARCH->ucontext_word[i]] = cursor->context.registers[i];
}

int usp_cursor_resume(struct cursor *cursor)
{
    struct _Unwind_Context *context = &cursor->context;
    if (cpu_has_state_to_unwind())
        return -UNW_EINVAL;
    if (usp_cursor_is_signal_frame(cursor)) {
        /* Only the kernel can restore the signal mask, the flags and every register. */
        usp_cursor_store(cursor, (ucontext_t *)context->ucontext);
        __asm__ volatile("mov %0, %%rsp\n"
                         "syscall"
                         :
                         : "r"(context->ucontext), "a"(SYS_rt_sigreturn)
                         : "memory");
    }
    usp_context_install(context->registers, context->registers[COLUMN_SP] + context->args_size,
                        context->pc);
}
