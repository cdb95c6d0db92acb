/* Rows for frames that no table covers: a wild pc, JIT code, an entry routine, or plain code. */
#include "walk/infer.h"

#include "rules/follow.h"

/* How much JIT code is read. After a call, only an epilogue that comes at once is of interest. */
enum { JIT_WINDOW = 128, JIT_WINDOW_AFTER_CALL = 16, PAGE = 4096 };

/* The executable segment around `pc`. Its link-time address goes in `start`. */
static bool locate(const struct code *code, uint64_t pc, bool interrupted, struct code_point *point,
                   uint64_t *start)
{
    Elf64_Phdr segment;
    uint64_t address = pc - code->bias;
    if (!usp_elf_segment_at(&code->info->elf, address - !interrupted, &segment))
        return false;
    *start = segment.p_vaddr;
    *point = (struct code_point){.isa = instruction_set_of(code->info->arch),
                                 .code = usp_elf_segment_bytes(&code->info->elf, &segment),
                                 .offset = address - segment.p_vaddr,
                                 .interrupted = interrupted};
    return point->offset <= point->code.size;
}

/* The row of a function that has done nothing yet. */
static void set_row_after_call(const struct arch *arch, struct row *row)
{
    int pushed = instruction_set_of(arch)->call_push;
    *row = row_with_cfa(arch, arch->sp, pushed);
    if (pushed)
        row->columns[arch->ra] = (struct location){LOCATION_OFFSET, -pushed};
}

/* Not inlined, so that the window is not on the stack under a longer search. */
static __attribute__((noinline)) bool infer_jit(struct walk *walk, struct row *row)
{
    uint8_t window[JIT_WINDOW];
    uint64_t pc = walk->frame.pc;
    size_t size = walk->frame.interrupted ? JIT_WINDOW : JIT_WINDOW_AFTER_CALL;
    if (!space_read(walk->space, pc, window, size)) {
        size_t to_page_end = PAGE - pc % PAGE;
        size = to_page_end < size && space_read(walk->space, pc, window, to_page_end) ? to_page_end
                                                                                      : 0;
    }
    /* Without its instructions, a prologue would pass for the body, and skip a caller. */
    if (!size && walk->frame.interrupted)
        return false;
    struct code_point point = {.isa = instruction_set_of(walk->space->arch),
                               .code = {window, size},
                               .interrupted = walk->frame.interrupted};
    return usp_follow_jit(&point, row);
}

static bool is_cloned_child(struct walk *walk)
{
    uint64_t result;
    return walk->frame.interrupted && usp_walk_interrupted_register(walk, 0, &result) &&
           result == 0;
}

static enum inference infer_in_binary(struct walk *walk, struct row *row)
{
    struct code_point point;
    uint64_t start;
    if (!locate(&walk->code, walk->frame.pc, walk->frame.interrupted, &point, &start))
        return INFERRED_NOTHING;

    enum landmark_kind landmark = usp_landmark_at(&point);
    enum inference success = landmark == LANDMARK_CLONED ? INFERRED_FROM_STATE : INFERRED_FROM_CODE;
    if (landmark == LANDMARK_OUTERMOST || (landmark == LANDMARK_CLONED && is_cloned_child(walk)) ||
        usp_in_entry_stub(&point, walk->code.info->elf.entry - start)) {
        set_row_after_call(walk->space->arch, row);
        row->columns[row->ra_column].kind = LOCATION_UNDEFINED;
        return success;
    }
    return usp_follow(&point, row) ? success : INFERRED_NOTHING;
}

enum inference usp_infer_row(struct walk *walk, struct row *row)
{
    if (!walk->in_code) {
        /* Nothing can have run at a wild pc. */
        set_row_after_call(walk->space->arch, row);
        return walk->frame.interrupted ? INFERRED_FROM_STATE : INFERRED_NOTHING;
    }
    if (!walk->code.info)
        return infer_jit(walk, row) ? INFERRED_FROM_STATE : INFERRED_NOTHING;
    return infer_in_binary(walk, row);
}

bool usp_infer_believes(const struct code *code, uint64_t return_address)
{
    /* JITs and language runtimes push return addresses that no call made. */
    if (!code->info)
        return true;
    const struct runtime *runtime = code->info->runtime;
    if (runtime && runtime->rule_at(runtime, return_address - 1 - code->bias).kind != RULE_NONE)
        return true;

    struct code_point point;
    uint64_t start;
    return locate(code, return_address, false, &point, &start) &&
           (usp_follows_call(&point) || usp_landmark_at(&point) == LANDMARK_OUTERMOST);
}
