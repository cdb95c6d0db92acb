/* A search that takes each branch once, and so is linear where the usual one gets lost in loops.
 * It can afford that by tracking only sp, and so knows just one epilogue: `pop fp`, then a return.
 */
#include "rules/follow/search.h"

enum { MAX_STEPS = 16384, MAX_PENDING = 40, VISITED_BITS = 2039 };

#define NO_OFFSET INT32_MIN

/* Each counts from its value at the point. */
struct block {
    int32_t pc, sp;
};

struct sweep {
    struct search *search;
    uint64_t origin;
    unsigned steps_left, pending_count;
    int32_t sp_at_call;
    struct block pending[MAX_PENDING];
    uint64_t visited[VISITED_BITS / 64 + 1]; /* by a hash of the branch's address */
};

static bool visit(struct sweep *sweep, int32_t pc)
{
    unsigned index = (uint32_t)pc % VISITED_BITS;
    bool is_new = !(sweep->visited[index / 64] >> index % 64 & 1);
    sweep->visited[index / 64] |= UINT64_C(1) << index % 64;
    return is_new;
}

/* False if sp is lost. `record` is where fp was last loaded from, if that was the stack. */
static bool move_sp(const struct arch *arch, const struct instruction *instruction, int32_t *sp,
                    int32_t *record)
{
    for (size_t i = 0; i < instruction->move_count; i++) {
        const struct move *move = &instruction->moves[i];
        bool from_sp = move->base == arch->sp;
        int32_t sum;
        if (move->kind == MOVE_STORE || (move->reg != arch->sp && move->reg != arch->fp))
            continue;
        if (__builtin_add_overflow(*sp, move->offset, &sum))
            return false;
        if (move->reg == arch->fp)
            *record = from_sp && move->kind == MOVE_LOAD ? sum : NO_OFFSET;
        else if (from_sp && move->kind == MOVE_ADD)
            *sp = sum;
        else
            return false;
    }
    return !(instruction->clobbered & REGISTER_BIT(arch->sp));
}

/* Returns the offset from sp of the frame record that the block's path returns through. */
static int32_t run_block(struct sweep *sweep, struct block at)
{
    struct search *search = sweep->search;
    struct instruction *instruction = &search->instruction;
    for (int32_t record = NO_OFFSET; sweep->steps_left; sweep->steps_left--) {
        search->last = sweep->origin + at.pc;
        if (!usp_search_decode(search, search->last, instruction) ||
            !move_sp(search->isa->arch, instruction, &at.sp, &record))
            break;
        enum flow flow = instruction->flow;
        bool is_aligned = sweep->sp_at_call == NO_OFFSET || (at.sp ^ sweep->sp_at_call) % 16 == 0;
        if (flow == FLOW_RETURN && is_aligned &&
            record + 2LL * search->isa->arch->word_size == at.sp)
            return record;
        bool jumps = flow == FLOW_JUMP || flow == FLOW_BRANCH;
        int64_t target = at.pc + instruction->target;
        if (flow > FLOW_CALL || (flow == FLOW_CALL && !is_aligned) ||
            (jumps && (target != (int32_t)target || !visit(sweep, at.pc))))
            break;
        if (flow == FLOW_CALL)
            sweep->sp_at_call = at.sp;
        if (flow == FLOW_BRANCH && sweep->pending_count < MAX_PENDING)
            sweep->pending[sweep->pending_count++] = (struct block){(int32_t)target, at.sp};
        at.pc = (int32_t)(flow == FLOW_JUMP ? target : (int64_t)at.pc + instruction->length);
    }
    return NO_OFFSET;
}

bool usp_follow_sweep(struct search *search, const struct code_point *point, struct row *row)
{
    struct sweep sweep = {search, point->offset, MAX_STEPS, .pending_count = 1,
                          .sp_at_call = point->interrupted ? NO_OFFSET : 0};
    /* Oldest first, since a branch far down a path more often leads back into the loop. */
    while (sweep.pending_count) {
        struct block block = sweep.pending[0];
        memmove(sweep.pending, sweep.pending + 1, --sweep.pending_count * sizeof block);
        int32_t record = run_block(&sweep, block);
        if (record >= 0) {
            const struct arch *arch = search->isa->arch;
            usp_row_from_slot(arch, origin_sum(arch->sp, record + arch->word_size), true, row);
            return true;
        }
    }
    return false;
}
