/* Splits code into functions by two linear sweeps: one for the calls, and one for the rest.
 *
 * 1. What is called starts a function.
 * 2. So does an aligned instruction that nothing falls into and that no branch passes over. Most
 *    assembly is reached through pointers, and is found only this way.
 * 3. A call may never return, so aligned code after a call and its padding is a start too, unless
 *    a branch leads back to it: then it was the head of a loop.
 * 4. A jump may be a tail call, or may share another function's body, so it binds less than a
 *    conditional branch does.
 */
#include "symbols/tables/inferred_starts.h"

#include "symbols/spans.h"

enum { FUNCTION_ALIGNMENT = 16, NEAR_JUMP = 1024, FAR_BRANCH = 64 << 10 };

struct sweep {
    const struct instruction_set *isa;
    struct bytes code;
    uint64_t address;
    uint8_t *called, *after_call; /* a bit for each byte of code */
    struct buffer *starts;
    uint64_t firm_start; /* the last start that no branch can undo */
    uint64_t reach;      /* the furthest address that the current function is known to hold */
};

/* Steps over what is unknown: it may be data, and decoding soon falls back into step. */
static struct instruction decode_at(const struct sweep *sweep, size_t offset)
{
    struct instruction instruction;
    if (!sweep->isa->decode(sweep->code, offset, &instruction))
        instruction = (struct instruction){.length = sweep->isa->min_length, .flow = FLOW_NEXT};
    return instruction;
}

static bool has_bit(const uint8_t *bits, size_t offset)
{
    return bits[offset / 8] >> offset % 8 & 1;
}

static void set_bit(uint8_t *bits, size_t offset)
{
    bits[offset / 8] |= 1 << offset % 8;
}

static void find_calls(struct sweep *sweep)
{
    for (size_t offset = 0; offset < sweep->code.size;) {
        struct instruction instruction = decode_at(sweep, offset);
        uint64_t target = offset + instruction.target;
        if (instruction.flow == FLOW_CALL && instruction.has_target && target < sweep->code.size)
            set_bit(sweep->called, target);
        offset += instruction.length;
    }
}

static void follow_branch(struct sweep *sweep, uint64_t from, uint64_t target, bool is_jump)
{
    if (target > from) {
        bool is_tail_call = is_jump && target % FUNCTION_ALIGNMENT == 0;
        if (!is_tail_call && target - from < (is_jump ? NEAR_JUMP : FAR_BRANCH) &&
            target > sweep->reach)
            sweep->reach = target;
        return;
    }
    if (target <= sweep->firm_start || from - target >= FAR_BRANCH)
        return;
    /* Code that goes back into the middle of an earlier piece is a part of that piece. */
    const uint64_t *piece = last_record_at(buffer_bytes(sweep->starts), sizeof *piece, target);
    size_t kept = (const char *)(piece + 1) - (const char *)sweep->starts->data;
    if (is_jump && sweep->starts->size - kept > sizeof *piece)
        return;
    if (*piece != target)
        sweep->starts->size = kept;
    else if (!is_jump && has_bit(sweep->after_call, target - sweep->address))
        sweep->starts->size = kept - sizeof *piece;
}

static void find_starts(struct sweep *sweep)
{
    enum flow last_flow = FLOW_TRAP; /* of the last instruction but for padding */
    uint64_t padding_start = sweep->address;
    /* A function may begin with what counts as padding, such as ENDBR or BTI. */
    uint64_t aligned = 0;
    for (size_t offset = 0; offset < sweep->code.size && !sweep->starts->failed;) {
        struct instruction instruction = decode_at(sweep, offset);
        enum flow flow = instruction.flow;
        uint64_t at = sweep->address + offset;
        aligned = at % FUNCTION_ALIGNMENT ? aligned : at;
        bool falls_in = last_flow == FLOW_NEXT || last_flow == FLOW_BRANCH ||
                        (last_flow == FLOW_CALL && aligned == padding_start);
        if (offset == 0 || has_bit(sweep->called, offset)) {
            sweep->firm_start = sweep->reach = at;
            buffer_append(sweep->starts, &at, sizeof at);
        } else if (flow != FLOW_PADDING && flow != FLOW_TRAP && !falls_in &&
                   aligned >= padding_start && aligned > sweep->reach) {
            buffer_append(sweep->starts, &aligned, sizeof aligned);
            if (last_flow == FLOW_CALL)
                set_bit(sweep->after_call, aligned - sweep->address);
        }
        if ((flow == FLOW_BRANCH || flow == FLOW_JUMP) && instruction.has_target &&
            !sweep->starts->failed)
            follow_branch(sweep, at, at + instruction.target, flow == FLOW_JUMP);
        offset += instruction.length;
        if (flow != FLOW_PADDING) {
            last_flow = flow;
            padding_start = sweep->address + offset;
        }
    }
}

void usp_infer_starts(const struct instruction_set *isa, struct bytes code, uint64_t address,
                      struct buffer *starts)
{
    size_t bitmap_size = code.size / 8 + 1;
    struct sweep sweep = {.isa = isa,
                          .code = code,
                          .address = address,
                          .called = calloc(2, bitmap_size),
                          .starts = starts};
    if (!sweep.called) {
        starts->failed = true;
        return;
    }
    sweep.after_call = sweep.called + bitmap_size;
    find_calls(&sweep);
    find_starts(&sweep);
    free(sweep.called);
}
