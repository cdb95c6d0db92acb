/* Finds a frame's caller by following its code: on to a return, or else from the function's start.
 *
 * 1. A function's frame has one shape at each pc, whichever way control got there. So any one
 *    path will do, and no branch condition is evaluated.
 * 2. A call may never return, and then unrelated code lies behind it. So paths with no call are
 *    tried first, and a path that breaks the ABI is dropped.
 * 3. Nothing is kept per branch but two bits, so a dead end means starting again. Each branch goes
 *    the other way each time that it is met, which in time takes every edge.
 */
#include "rules/follow_state.h"

enum {
    STACK_ALIGNMENT = 16,
    BRANCH_BITS = 1024,
    STEPS_PER_SEARCH = 4096,
    STALE_BRANCHES = 64,      /* met in a row with none that is new: all have been seen */
    MAX_FUNCTION_HEAD = 4096, /* how far back a function's start is looked for */
    START_CANDIDATES = 24,
    ENTRY_STUB_SIZE = 128,
};

struct search {
    const struct instruction_set *isa;
    struct bytes code;
    unsigned steps_left, stale_branches;
    uint64_t seen[BRANCH_BITS / 64], taken[BRANCH_BITS / 64];

    /* The current path. `instruction` was at `last`, and has been applied. */
    struct follow_state state;
    struct instruction instruction;
    size_t last, next;
    struct origin sp_at_call;
};

static void begin_search(struct search *search)
{
    search->steps_left = STEPS_PER_SEARCH;
    search->stale_branches = 0;
    memset(search->seen, 0, sizeof search->seen);
    memset(search->taken, 0, sizeof search->taken);
}

/* False once more paths would show nothing new. */
static bool begin_path(struct search *search, size_t start)
{
    usp_follow_reset(&search->state);
    search->next = start;
    search->sp_at_call.kind = ORIGIN_UNKNOWN;
    search->stale_branches += STALE_BRANCHES / 8;
    return search->steps_left && search->stale_branches <= STALE_BRANCHES;
}

static bool takes_branch(struct search *search)
{
    size_t index = search->last / search->isa->min_length % BRANCH_BITS;
    uint64_t bit = UINT64_C(1) << index % 64;
    bool taken = search->taken[index / 64] & bit;
    bool is_new = !(search->seen[index / 64] & bit);
    search->stale_branches = is_new ? 0 : search->stale_branches + 1;
    search->taken[index / 64] ^= bit;
    if (taken)
        search->seen[index / 64] |= bit;
    return taken;
}

/* Runs one instruction. False at a dead end. */
static bool advance(struct search *search)
{
    struct instruction *instruction = &search->instruction;
    if (!search->steps_left)
        return false;
    search->steps_left--;
    search->last = search->next;
    if (!search->isa->decode(search->code, search->last, instruction) ||
        !usp_follow_apply(&search->state, search->isa->arch, instruction))
        return false;
    bool jumps = instruction->flow == FLOW_JUMP ||
                 (instruction->flow == FLOW_BRANCH && takes_branch(search));
    search->next += jumps ? (size_t)instruction->target : instruction->length;
    return instruction->flow != FLOW_TRAP && instruction->flow != FLOW_COMPUTED;
}

static struct origin current_sp(const struct search *search)
{
    return search->state.registers[search->isa->arch->sp];
}

/* sp is aligned at every call, and so again once a return has popped its address. Code that is
 * entered by falling out of a call that never returns is off by that one word. */
static bool aligned_like_last_call(struct search *search)
{
    struct origin before = search->sp_at_call, sp = current_sp(search);
    search->sp_at_call = sp;
    return before.kind != ORIGIN_SUM || sp.kind != ORIGIN_SUM || before.base != sp.base ||
           ((int64_t)sp.offset - before.offset) % STACK_ALIGNMENT == 0;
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
    while (advance(search)) {
        enum flow flow = search->instruction.flow;
        if (flow == FLOW_CALL && !cross_calls)
            return false;
        if ((flow == FLOW_CALL || flow == FLOW_RETURN) && !aligned_like_last_call(search))
            return false;
        if (flow == FLOW_RETURN)
            return true;
    }
    return false;
}

static bool follow_to_return(struct search *search, const struct code_point *point,
                             bool cross_calls, struct row *row)
{
    static const struct instruction call = {.flow = FLOW_CALL};
    for (begin_search(search); begin_path(search, point->offset);) {
        if (!point->interrupted) {
            usp_follow_apply(&search->state, search->isa->arch, &call);
            search->sp_at_call = current_sp(search);
        }
        if (path_returns(search, cross_calls) && read_return(search, point->interrupted, row))
            return true;
    }
    return false;
}

enum start_verdict { START_UNPROVEN, START_REFUTED, START_PROVEN };

/* Follows one path from a supposed start of a function, through the point and on to a call. */
static enum start_verdict path_from_start(struct search *search, const struct code_point *point,
                                          struct row *row)
{
    bool arrived = false, has_called = false, has_saved = false;
    search->sp_at_call = origin_sum(search->isa->arch->sp, search->isa->call_push);
    while (advance(search)) {
        enum flow flow = search->instruction.flow;
        bool leaves = flow == FLOW_CALL || flow == FLOW_RETURN;
        bool balanced = flow != FLOW_RETURN ||
                        origin_equal(current_sp(search),
                                     origin_sum(search->isa->arch->sp, search->isa->call_push));
        if (!usp_follow_keeps_abi(&search->state, search->isa->arch) || !balanced ||
            (leaves && !aligned_like_last_call(search)))
            return has_called ? START_UNPROVEN : START_REFUTED;
        if (flow == FLOW_RETURN)
            break;
        has_called |= flow == FLOW_CALL;
        has_saved |= search->state.slot_count > 0;
        if (!arrived && search->next == point->offset && (point->interrupted || flow == FLOW_CALL))
            arrived = usp_follow_row_at_end(&search->state, search->isa, row);
        if (arrived && has_called)
            break;
    }
    return arrived && (has_called || has_saved) ? START_PROVEN : START_UNPROVEN;
}

/* Whether some instruction that ends at `offset` has one of the `flows`, a bit each. */
static bool preceded_by(const struct instruction_set *isa, struct bytes code, size_t offset,
                        unsigned flows)
{
    for (size_t length = isa->min_length; length <= isa->max_length; length += isa->min_length) {
        struct instruction before;
        if (isa->decode(bytes_slice(code, offset - length, length), 0, &before) &&
            before.length == length && (flows >> before.flow & 1))
            return true;
    }
    return false;
}

static bool may_start_function(const struct search *search, size_t offset)
{
    struct instruction first;
    if (!search->isa->decode(search->code, offset, &first) || first.flow == FLOW_PADDING)
        return false;
    bool opens_frame = first.move_count && first.moves[0].base == search->isa->arch->sp &&
                       first.moves[0].offset < 0;
    bool aligned = (uintptr_t)(search->code.data + offset) % STACK_ALIGNMENT == 0;
    return (opens_frame || aligned) &&
           (offset == 0 ||
            preceded_by(search->isa, search->code, offset, ~(1U << FLOW_NEXT | 1U << FLOW_BRANCH)));
}

static bool follow_from_start(struct search *search, const struct code_point *point,
                              struct row *row)
{
    unsigned candidates = 0;
    for (size_t back = point->isa->min_length;
         back <= MAX_FUNCTION_HEAD && back <= point->offset && candidates < START_CANDIDATES;
         back += point->isa->min_length) {
        size_t start = point->offset - back;
        if (!may_start_function(search, start))
            continue;
        enum start_verdict verdict = START_UNPROVEN;
        for (begin_search(search); verdict == START_UNPROVEN && begin_path(search, start);)
            verdict = path_from_start(search, point, row);
        if (verdict == START_PROVEN)
            return true;
        candidates += verdict == START_UNPROVEN;
    }
    return false;
}

bool usp_follow(const struct code_point *point, struct row *row)
{
    struct search search;
    search.isa = point->isa;
    search.code = point->code;
    return follow_to_return(&search, point, false, row) ||
           follow_to_return(&search, point, true, row) || follow_from_start(&search, point, row);
}

bool usp_follow_jit(const struct code_point *point, struct row *row)
{
    const struct arch *arch = point->isa->arch;
    struct search search;
    search.isa = point->isa;
    search.code = point->code;
    if (follow_to_return(&search, point, false, row))
        return true;

    begin_search(&search);
    begin_path(&search, point->offset);
    if (point->interrupted && path_returns(&search, false))
        return false;
    /* Now leave through the frame record. A call would have cost no register that this reads. */
    struct instruction leave = {.flow = FLOW_RETURN};
    instruction_add_move(&leave, MOVE_ADD, arch->sp, arch->fp, 16);
    instruction_add_move(&leave, MOVE_LOAD, arch->ra, arch->fp, 8);
    instruction_add_move(&leave, MOVE_LOAD, arch->fp, arch->fp, 0);
    leave.clobbered = arch->callee_saved & ~REGISTER_BIT(arch->fp);
    return usp_follow_apply(&search.state, arch, &leave) &&
           read_return(&search, point->interrupted, row);
}

bool usp_follows_call(const struct code_point *point)
{
    return preceded_by(point->isa, point->code, point->offset, 1U << FLOW_CALL);
}

/* A stub runs straight into a call. The entry point that old linkers give to a library, the start
 * of its code, does not. */
bool usp_in_entry_stub(const struct code_point *point, size_t entry)
{
    bool has_called = false;
    struct instruction instruction;
    size_t end = entry;
    while (end - entry < ENTRY_STUB_SIZE && point->isa->decode(point->code, end, &instruction) &&
           instruction.flow != FLOW_BRANCH && instruction.flow != FLOW_RETURN) {
        end += instruction.length;
        has_called |= instruction.flow == FLOW_CALL;
        bool calls_what_follows = instruction.flow == FLOW_CALL && instruction.has_target &&
                                  (uint64_t)instruction.target < 2 * STACK_ALIGNMENT;
        if (calls_what_follows ||
            (instruction.flow > FLOW_PADDING && instruction.flow != FLOW_CALL))
            break;
    }
    return has_called && point->offset - !point->interrupted - entry < end - entry;
}

enum landmark_kind usp_landmark_at(const struct code_point *point)
{
    const struct landmark *landmark = point->isa->landmarks;
    for (; landmark->kind != LANDMARK_NONE; landmark++) {
        struct bytes wanted = {(const uint8_t *)landmark->code, landmark->size};
        for (size_t pc = landmark->first_pc; pc <= landmark->last_pc; pc++)
            if (bytes_equal(bytes_slice(point->code, point->offset - pc, wanted.size), wanted))
                return landmark->kind;
    }
    return LANDMARK_NONE;
}
