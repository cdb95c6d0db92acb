/* A data-flow analysis of sp and fp over one function.
 *
 * 1. Each is known as an offset from the entry's sp, or varies. Paths that disagree make it vary.
 * 2. A jump through a register may lead to any code that nothing else leads to, as a switch does.
 */
#include "target/threads/frame_shape.h"

#include <glib.h>

enum { VARIES = INT32_MIN, LARGEST_FUNCTION = 1 << 20 };

struct offsets {
    int32_t sp, fp;
    bool is_reached;
};

struct analysis {
    const struct instruction_set *isa;
    struct bytes code;
    struct offsets *before; /* each byte of code */
    struct offsets at_switch;
    GArray *pending; /* size_t */
};

/* Returns whether `into` has changed. */
static bool merge(struct offsets *into, struct offsets more)
{
    struct offsets old = *into;
    *into = (struct offsets){!old.is_reached || old.sp == more.sp ? more.sp : VARIES,
                             !old.is_reached || old.fp == more.fp ? more.fp : VARIES, true};
    return !old.is_reached || old.sp != into->sp || old.fp != into->fp;
}

static void reach(struct analysis *analysis, size_t offset, struct offsets offsets)
{
    if (offset <= analysis->code.size && merge(&analysis->before[offset], offsets))
        g_array_append_val(analysis->pending, offset);
}

static void apply(const struct arch *arch, const struct instruction *instruction,
                  struct offsets *offsets)
{
    for (size_t i = 0; i < instruction->move_count; i++) {
        const struct move *move = &instruction->moves[i];
        int32_t base = move->base == arch->sp   ? offsets->sp
                       : move->base == arch->fp ? offsets->fp
                                                : VARIES;
        int32_t value;
        if (move->kind != MOVE_ADD || base == VARIES ||
            __builtin_add_overflow(base, move->offset, &value))
            value = VARIES;
        if (move->kind != MOVE_STORE && move->reg == arch->sp)
            offsets->sp = value;
        if (move->kind != MOVE_STORE && move->reg == arch->fp)
            offsets->fp = value;
    }
    if (instruction->clobbered & REGISTER_BIT(arch->sp))
        offsets->sp = VARIES;
    if (instruction->clobbered & REGISTER_BIT(arch->fp))
        offsets->fp = VARIES;
}

/* False at an instruction that is unknown. */
static bool follow_pending(struct analysis *analysis)
{
    GArray *pending = analysis->pending;
    while (pending->len) {
        size_t offset = g_array_index(pending, size_t, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        if (offset == analysis->code.size)
            continue;
        struct instruction instruction;
        if (!analysis->isa->decode(analysis->code, offset, &instruction))
            return false;
        struct offsets offsets = analysis->before[offset];
        apply(analysis->isa->arch, &instruction, &offsets);
        enum flow flow = instruction.flow;
        if (flow == FLOW_JUMP || flow == FLOW_BRANCH)
            reach(analysis, offset + instruction.target, offsets);
        /* With fp restored, it is a tail call. */
        if (flow == FLOW_COMPUTED && offsets.fp != VARIES)
            merge(&analysis->at_switch, offsets);
        if (flow == FLOW_NEXT || flow == FLOW_PADDING || flow == FLOW_BRANCH || flow == FLOW_CALL)
            reach(analysis, offset + instruction.length, offsets);
    }
    return true;
}

static bool follow_switches(struct analysis *analysis)
{
    struct offsets assumed = analysis->at_switch;
    struct instruction instruction;
    for (size_t offset = 0; assumed.is_reached && offset < analysis->code.size;
         offset += instruction.length) {
        if (!analysis->isa->decode(analysis->code, offset, &instruction))
            return false;
        if (!analysis->before[offset].is_reached && instruction.flow != FLOW_PADDING)
            reach(analysis, offset, assumed);
        if (!follow_pending(analysis))
            return false;
    }
    return assumed.sp == analysis->at_switch.sp && assumed.fp == analysis->at_switch.fp;
}

bool frame_shape_fp_height(const struct instruction_set *isa, struct bytes code, size_t offset,
                           int64_t *height)
{
    if (offset > code.size || code.size > LARGEST_FUNCTION)
        return false;
    g_autofree struct offsets *before = g_new0(struct offsets, code.size + 1);
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof(size_t));
    struct analysis analysis = {.isa = isa, .code = code, .before = before, .pending = pending};
    reach(&analysis, 0, (struct offsets){0, VARIES, true});
    if (!follow_pending(&analysis) || !follow_switches(&analysis))
        return false;
    *height = (int64_t)before[offset].fp - before[offset].sp;
    return before[offset].is_reached && before[offset].sp != VARIES && before[offset].fp != VARIES;
}

bool frame_shape_may_tail_call(const struct instruction_set *isa, struct bytes code)
{
    struct instruction instruction;
    for (size_t offset = 0; offset < code.size; offset += instruction.length) {
        if (!isa->decode(code, offset, &instruction) || instruction.flow == FLOW_COMPUTED)
            return true;
        /* A jump through the GOT decodes as a return, but is longer than one. */
        if (instruction.flow == FLOW_RETURN && instruction.length > 4)
            return true;
        if ((instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH) &&
            offset + instruction.target >= code.size)
            return true;
    }
    return false;
}
