/* Finds a frame's caller by following its code: on to a return, or else from the function's start.
 *
 * 1. A function's frame has one shape at each pc, whichever way control got there. So any one
 *    path will do, and no branch condition is evaluated.
 * 2. A call may never return, and then unrelated code lies behind it. So paths with no call are
 *    tried first, and a path that breaks the ABI is dropped.
 * 3. The search is depth-first, but keeps only a bit a branch, to spare a signal handler's
 *    stack. After a dead end, the last branch that has an untried side is turned, and the path is
 *    run again from its start.
 */
#include <stdlib.h>

#include "rules/follow_state.h"

enum {
    STACK_ALIGNMENT = 16,
    BRANCH_BITS = 1024,
    STEPS_PER_SEARCH = 4096,
    MAX_JUMPS_IN_A_ROW = 8,
    NEAR_START = 192, /* how far back a function's start is looked for, at first */
    FAR_START = 2048,
    START_CANDIDATES = 4,
    MAX_CALLS_FROM_START = 5, /* each may be one that never returns */
    MAX_CALLS_FOR_SIGNS = 3,
    FAR_JUMP = 16384,
};

/* What paths have done with fp while it still held its first value. */
enum fp_sign {
    FP_ADDRESSES_LOCALS = 1,
    FP_SPANS_A_CALL = 2,   /* V8's bytecode handlers use their caller's locals, but never so */
    FP_IS_NOT_THE_CFA = 4, /* sp is restored from elsewhere: the frame was realigned */
};

struct search {
    const struct instruction_set *isa;
    struct bytes code;
    unsigned steps_left, fp_signs;
    bool contrary;                     /* takes each branch first, and hashes differently */
    uint64_t turned[BRANCH_BITS / 64]; /* by a hash of the branch's address */

    /* The current path. `instruction` was at `last`, and has been applied. */
    struct follow_state state;
    struct instruction instruction;
    size_t last, next;
    size_t marked_branch; /* Brent's way to find a loop: marks are ever further apart */
    unsigned branches, last_unturned, jumps_in_a_row;
    struct origin sp_at_call;
    unsigned calls;
    size_t after_call; /* the last one's return address */
};

static void begin_path(struct search *search, size_t start)
{
    usp_follow_reset(&search->state);
    search->marked_branch = SIZE_MAX;
    search->branches = 0;
    search->next = start;
    search->last_unturned = BRANCH_BITS;
    search->jumps_in_a_row = 0;
    search->sp_at_call.kind = ORIGIN_UNKNOWN;
    search->calls = 0;
}

static void first_path(struct search *search, size_t start, bool contrary)
{
    search->contrary = contrary;
    search->steps_left = STEPS_PER_SEARCH;
    memset(search->turned, 0, sizeof search->turned);
    begin_path(search, start);
}

/* False if there is none. */
static bool next_path(struct search *search, size_t start)
{
    if (!search->steps_left || search->last_unturned == BRANCH_BITS)
        return false;
    search->turned[search->last_unturned / 64] |= UINT64_C(1) << search->last_unturned % 64;
    begin_path(search, start);
    return true;
}

/* Decides whether a jump or a branch is taken. False if the path has gone round a loop. */
static bool choose(struct search *search, bool *taken)
{
    *taken = true;
    if (search->instruction.flow == FLOW_JUMP)
        return ++search->jumps_in_a_row <= MAX_JUMPS_IN_A_ROW;
    unsigned index = search->last / search->isa->min_length % (BRANCH_BITS - 3 * search->contrary);
    bool turned = search->turned[index / 64] >> index % 64 & 1;
    search->jumps_in_a_row = 0;
    *taken = turned != search->contrary;
    if (search->last == search->marked_branch)
        return false;
    if ((search->branches & (search->branches + 1)) == 0)
        search->marked_branch = search->last;
    search->branches++;
    if (!turned)
        search->last_unturned = index;
    return true;
}

static struct origin current_sp(const struct search *search)
{
    return search->state.registers[search->isa->arch->sp];
}

/* sp is aligned at every call, and so again once a return has popped its address. Code that is
 * entered by falling out of a call that never returns is off by that one word. */
static bool aligned_like_last_call(const struct search *search)
{
    struct origin before = search->sp_at_call, sp = current_sp(search);
    return before.kind != ORIGIN_SUM || sp.kind != ORIGIN_SUM || before.base != sp.base ||
           ((int64_t)sp.offset - before.offset) % STACK_ALIGNMENT == 0;
}

static bool link_is_lost(const struct search *search)
{
    return search->state.registers[search->isa->arch->ra].kind == ORIGIN_UNKNOWN;
}

/* Compilers gather the cold blocks of many functions far from the rest, and most end in a call
 * that never returns. Only a jump straight after the call is sure to be of the same block. */
static bool may_be_others_cold_block(const struct search *search)
{
    const struct instruction *jump = &search->instruction;
    bool has_frame = search->isa->call_push ? aligned_like_last_call(search) : link_is_lost(search);
    bool ends_block = jump->flow == FLOW_JUMP && search->last == search->after_call;
    return search->calls && has_frame && !ends_block && llabs(jump->target) > FAR_JUMP;
}

/* Only the next function's prologue would save a link register that a call has just spoiled. */
static bool saves_lost_link(const struct search *search)
{
    const struct instruction *instruction = &search->instruction;
    for (size_t i = 0; i < instruction->move_count; i++)
        if (instruction->moves[i].kind == MOVE_STORE &&
            instruction->moves[i].reg == search->isa->arch->ra && link_is_lost(search))
            return true;
    return false;
}

static bool fp_is_first(const struct search *search)
{
    unsigned fp = search->isa->arch->fp;
    return search->calls <= MAX_CALLS_FOR_SIGNS && origin_is_first(search->state.registers[fp], fp);
}

/* Before the instruction is applied. */
static void note_fp_signs(struct search *search)
{
    const struct arch *arch = search->isa->arch;
    const struct move *move = search->instruction.moves;
    if (!search->instruction.move_count)
        return;
    bool sets_sp = move->kind == MOVE_ADD && move->reg == arch->sp;
    /* V8 pops the return address, and then its arguments. Its callers are found from fp. */
    bool has_left = origin_equal(current_sp(search), origin_sum(arch->fp, 16));
    if (move->base == arch->fp && fp_is_first(search) && (sets_sp || move->offset < 0))
        search->fp_signs |= FP_ADDRESSES_LOCALS | (sets_sp ? FP_SPANS_A_CALL : 0);
    else if (sets_sp && move->base != arch->sp && move->base != arch->fp && !has_left)
        search->fp_signs |= FP_IS_NOT_THE_CFA;
}

static void note_call(struct search *search)
{
    search->fp_signs |= fp_is_first(search) ? FP_SPANS_A_CALL : 0;
    search->sp_at_call = current_sp(search);
    search->after_call = search->next;
    search->calls++;
}

/* A jump through a register is a switch, unless x86's frame pointer has just been popped. Then it
 * is a tail call, and as good as a return. */
static void return_if_tail_call(struct search *search)
{
    const struct arch *arch = search->isa->arch;
    struct instruction *jump = &search->instruction;
    struct origin sp = current_sp(search);
    if (jump->flow != FLOW_COMPUTED || !search->isa->call_push || sp.kind != ORIGIN_SUM ||
        !origin_equal(search->state.registers[arch->fp],
                      (struct origin){ORIGIN_MEMORY, sp.base, (int32_t)(sp.offset - 8U)}))
        return;
    *jump = (struct instruction){.length = jump->length, .flow = FLOW_RETURN};
    instruction_add_move(jump, MOVE_LOAD, arch->ra, arch->sp, 0);
    instruction_add_move(jump, MOVE_ADD, arch->sp, arch->sp, 8);
}

enum progress { GOES_ON, RETURNS, DEAD_END, BREAKS_ABI };

/* Runs one instruction. */
static enum progress advance(struct search *search)
{
    struct instruction *instruction = &search->instruction;
    if (!search->steps_left)
        return DEAD_END;
    search->steps_left--;
    search->last = search->next;
    if (!search->isa->decode(search->code, search->last, instruction))
        return DEAD_END;
    return_if_tail_call(search);
    note_fp_signs(search);
    if (!usp_follow_apply(&search->state, search->isa->arch, instruction))
        return DEAD_END;
    enum flow flow = instruction->flow;
    bool jumps = false;
    if (flow == FLOW_TRAP || flow == FLOW_COMPUTED ||
        ((flow == FLOW_JUMP || flow == FLOW_BRANCH) && !choose(search, &jumps)) ||
        (jumps && may_be_others_cold_block(search)))
        return DEAD_END;
    search->next += jumps ? (size_t)instruction->target : instruction->length;

    /* V8's code aligns nothing. Up to its first call, a frame pointer is proof enough. */
    bool must_align = flow == FLOW_RETURN ||
                      (flow == FLOW_CALL &&
                       (search->calls || !usp_follow_has_fp(&search->state, search->isa->arch)));
    if ((must_align && !aligned_like_last_call(search)) || saves_lost_link(search))
        return BREAKS_ABI;
    if (flow == FLOW_CALL)
        note_call(search);
    return flow == FLOW_RETURN ? RETURNS : GOES_ON;
}

static bool read_return(const struct search *search, bool interrupted, struct row *row)
{
    const struct arch *arch = search->isa->arch;
    /* A frame that has made a call has its own return address on the stack. */
    return usp_follow_row_at_start(&search->state, arch, row) &&
           (row->cfa_register != arch->sp || row->cfa_offset >= !interrupted);
}

static bool path_returns(struct search *search, bool cross_calls)
{
    enum progress progress;
    while ((progress = advance(search)) == GOES_ON)
        if (search->instruction.flow == FLOW_CALL && !cross_calls)
            break;
    return progress == RETURNS;
}

/* A contrary search finds a way out that a collision of hashes hid in a large function. */
enum effort { WITHOUT_CALLS, THROUGH_CALLS, THROUGH_CALLS_CONTRARY };

static bool follow_to_return(struct search *search, const struct code_point *point,
                             enum effort effort, struct row *row)
{
    static const struct instruction call = {.flow = FLOW_CALL};
    first_path(search, point->offset, effort == THROUGH_CALLS_CONTRARY);
    do {
        if (!point->interrupted) {
            usp_follow_apply(&search->state, search->isa->arch, &call);
            note_call(search);
        }
        if (path_returns(search, effort != WITHOUT_CALLS) &&
            read_return(search, point->interrupted, row))
            return true;
    } while (next_path(search, point->offset));
    return false;
}

/* Takes fp to point at a frame record where the current path has got to, and returns through it. */
static bool leave_by_fp(struct search *search, const struct code_point *point, struct row *row)
{
    const struct arch *arch = point->isa->arch;
    struct instruction *leave = &search->instruction;
    *leave = (struct instruction){.clobbered = arch->callee_saved & ~REGISTER_BIT(arch->fp)};
    instruction_add_move(leave, MOVE_ADD, arch->sp, arch->fp, 16);
    instruction_add_move(leave, MOVE_LOAD, arch->ra, arch->fp, 8);
    instruction_add_move(leave, MOVE_LOAD, arch->fp, arch->fp, 0);
    return usp_follow_apply(&search->state, arch, leave) &&
           read_return(search, point->interrupted, row);
}

/* For when no return was found. On AArch64, a frame record does not tell where the CFA is. */
static bool follow_fp_signs(struct search *search, const struct code_point *point, struct row *row)
{
    begin_path(search, point->offset);
    return search->fp_signs == (FP_ADDRESSES_LOCALS | FP_SPANS_A_CALL) && point->isa->call_push &&
           leave_by_fp(search, point, row);
}

enum start_verdict { START_UNPROVEN, START_REFUTED, START_PROVEN };

/* Follows one path from a supposed start of a function, through the point (if any) and on to a
 * call. */
static enum start_verdict path_from_start(struct search *search, const struct code_point *point,
                                          struct row *row)
{
    const struct instruction_set *isa = search->isa;
    const struct origin callers_sp = origin_sum(isa->arch->sp, isa->call_push);
    unsigned calls_allowed = point ? MAX_CALLS_FROM_START : 1;
    bool arrived = false;
    search->sp_at_call = callers_sp;
    enum progress progress = GOES_ON;
    while (progress == GOES_ON && search->calls < calls_allowed) {
        bool has_called = search->calls;
        progress = advance(search);
        if (progress == BREAKS_ABI ||
            (progress == RETURNS ? !origin_equal(current_sp(search), callers_sp)
                                 : !usp_follow_keeps_abi(&search->state, isa->arch)))
            return has_called ? START_UNPROVEN : START_REFUTED;
        if (progress == GOES_ON && !arrived && point && search->next == point->offset &&
            (point->interrupted || search->instruction.flow == FLOW_CALL)) {
            arrived = usp_follow_row_at_end(&search->state, isa, row);
            calls_allowed = search->calls + point->interrupted;
        }
    }
    /* A dead end checks nothing, so past a call it has to be a tail call. */
    bool in_doubt = progress == DEAD_END && search->calls &&
                    !origin_is_first(current_sp(search), isa->arch->sp);
    bool has_frame = search->calls || search->state.slot_count;
    return (arrived || !point) && has_frame && !in_doubt ? START_PROVEN : START_UNPROVEN;
}

static bool try_start(struct search *search, size_t start, bool contrary,
                      const struct code_point *point, struct row *row)
{
    enum start_verdict verdict;
    first_path(search, start, contrary);
    do
        verdict = path_from_start(search, point, row);
    while (verdict == START_UNPROVEN && next_path(search, start));
    return verdict == START_PROVEN;
}

/* Leaves in `starts` the nearest places before the point that nothing falls into and that open a
 * frame, nearest first. x86 decoding falls into step within a few instructions. */
static void find_starts(struct search *search, size_t end, size_t reach,
                        size_t starts[START_CANDIDATES])
{
    const struct instruction_set *isa = search->isa;
    bool at_boundary = end <= reach;
    size_t offset = at_boundary ? 0 : end - reach;
    while (offset < end) {
        struct instruction instruction;
        if (!isa->decode(search->code, offset, &instruction))
            instruction = (struct instruction){.length = isa->min_length};
        if (instruction.flow != FLOW_PADDING) {
            if (at_boundary && try_start(search, offset, false, NULL, NULL)) {
                memmove(starts + 1, starts, (START_CANDIDATES - 1) * sizeof *starts);
                starts[0] = offset;
            }
            at_boundary = instruction.flow != FLOW_NEXT && instruction.flow != FLOW_BRANCH;
        }
        offset += instruction.length;
    }
}

static bool follow_from_start(struct search *search, const struct code_point *point, size_t reach,
                              struct row *row)
{
    size_t starts[START_CANDIDATES];
    memset(starts, 0xff, sizeof starts);
    find_starts(search, point->offset, reach, starts);
    /* A block within a function can pass for a start. An earlier one that gets to the point too
     * shows that up, unless it crosses a call on the way, which may be one that never returns. */
    bool found = false;
    for (size_t i = 0; i < START_CANDIDATES && starts[i] != SIZE_MAX; i++) {
        struct row its;
        if ((try_start(search, starts[i], false, point, &its) ||
             try_start(search, starts[i], true, point, &its)) &&
            (!found || search->calls <= 1)) {
            *row = its;
            found = true;
        }
    }
    return found;
}

bool usp_follow(const struct code_point *point, struct row *row)
{
    struct search search = {.isa = point->isa, .code = point->code};
    return follow_to_return(&search, point, WITHOUT_CALLS, row) ||
           follow_to_return(&search, point, THROUGH_CALLS, row) ||
           follow_to_return(&search, point, THROUGH_CALLS_CONTRARY, row) ||
           follow_fp_signs(&search, point, row) ||
           follow_from_start(&search, point, NEAR_START, row) ||
           follow_from_start(&search, point, FAR_START, row);
}

bool usp_follow_jit(const struct code_point *point, struct row *row)
{
    struct search search = {.isa = point->isa, .code = point->code};
    if (follow_to_return(&search, point, WITHOUT_CALLS, row))
        return true;

    first_path(&search, point->offset, false);
    return !(point->interrupted && path_returns(&search, false)) &&
           leave_by_fp(&search, point, row);
}
