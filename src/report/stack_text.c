/* A captured stack as lines of text or as JSON. See stack_text.h. */
#include "report/stack_text.h"

#include "capture/memo.h"
#include "capture/stack_table.h"
#include "report/recursion.h"

enum {
    LEAST_FOLDED = 64, /* frames: fewer repeats than this are written out */
    OUTER_FRAMES = 32, /* what is kept of the outer end when the middle is left out */
};

/* The text of frames that have been printed, so that each is named once. */
static struct memo lines = {.size = 8 << 20};

/* The frames from `at` on that are not written, after `written` that were. There may be none. A
 * period of 0 means that they are simply left out. */
static struct repeat gap_at(struct stack stack, size_t at, size_t written, size_t max_frames)
{
    size_t left = stack.depth - at;
    if (written >= max_frames && left > OUTER_FRAMES)
        return (struct repeat){left - OUTER_FRAMES, 0};
    return repeat_at(stack.frames, stack.depth, at, 1, LEAST_FOLDED);
}

static uint64_t word_at(struct stack stack, size_t i)
{
    return frame_word_to_name(stack.frames[i], i + 1 < stack.depth ? stack.frames[i + 1] : 0);
}

static uint32_t module_of(uint64_t word)
{
    return usp_module_number(frame_word_lookup_pc(word));
}

static void put_frame_text(struct writer *out, struct frame_label frame, bool inferred)
{
    usp_put(out, "%p", frame.pc);
    if (frame.symbol.size)
        usp_put(out, " in %t+%x", frame.symbol, frame.offset);
    if (frame.place.path.size)
        put_place(out, frame.place);
    else
        usp_put(out, " (in no module)");
    usp_put(out, inferred ? " [inferred]\n" : "\n");
}

static void put_frame(struct writer *out, struct namer *namer, size_t index, uint64_t word,
                      uint32_t module)
{
    usp_put(out, index < 10 ? "  #%u  " : "  #%u ", (uint64_t)index);
    struct memo_key key = {word, module, namer->nameless};
    struct bytes cached = usp_memo_find(&lines, key);
    if (cached.size) {
        usp_put_bytes(out, cached.data, cached.size);
        return;
    }
    size_t used = out->used, total = out->total;
    put_frame_text(out, usp_name_frame(namer, word, module), word & FRAME_INFERRED);
    /* A file that can't be opened now, for want of a descriptor, may give a name next time. */
    bool final = namer->nameless || namer->file.bytes.data;
    if (module && final && out->used - used == out->total - total)
        usp_memo_add(&lines, key, (struct bytes){(uint8_t *)out->buffer + used, out->used - used});
}

static void put_stack_end(struct writer *out, enum unspool_end end)
{
    if (end != UNSPOOL_END_WHOLE)
        usp_put(out, "  [truncated: %s]\n", unspool_end_name(end));
}

void usp_put_stack(struct writer *out, struct namer *namer, struct stack stack, size_t max_frames)
{
    for (size_t i = 0, written = 0; i < stack.depth;) {
        struct repeat gap = gap_at(stack, i, written, max_frames);
        if (gap.period == 1)
            usp_put(out, "  [the frame above repeats %u more times]\n", gap.length);
        else if (gap.period)
            usp_put(out, "  [the %u frames above repeat %u more times]\n", gap.period,
                    gap.length / gap.period);
        else if (gap.length)
            usp_put(out, "  [%u frames are left out]\n", gap.length);
        i += gap.length;
        if (gap.length)
            continue;
        uint64_t word = word_at(stack, i);
        put_frame(out, namer, i++, word, module_of(word));
        written++;
    }
    put_stack_end(out, stack.end);
}

void usp_put_stack_of_id(struct writer *out, struct namer *namer, uint32_t id)
{
    struct stack_node node = {0};
    usp_stack_table_get(id, &node);
    for (size_t index = 0; node.depth; index++) {
        struct stack_node caller = {0};
        usp_stack_table_get(node.caller, &caller);
        uint64_t word = frame_word_to_name(node.frame, caller.depth ? caller.frame : 0);
        put_frame(out, namer, index, word, node.module);
        node = caller;
    }
    put_stack_end(out, node.end);
}

static void put_frame_json(struct writer *out, size_t index, struct frame_label frame,
                           bool inferred)
{
    usp_put(out, "{\"index\":%u,\"pc\":\"%x\"", (uint64_t)index, frame.pc);
    struct frame_place place = frame.place;
    if (place.path.size)
        usp_put(out, ",\"module\":%j,\"build_id\":\"%b\",\"address\":\"%x\"", place.path,
                place.build_id, place.address);
    if (place.path.size && !place.build_id.size)
        usp_put(out, ",\"layout\":\"%h\"", (uint64_t)place.layout_sum);
    if (frame.symbol.size)
        usp_put(out, ",\"symbol\":%j,\"offset\":%u", frame.symbol, frame.offset);
    usp_put(out, inferred ? ",\"inferred\":true}" : "}");
}

void usp_put_stack_json(struct writer *out, struct namer *namer, struct stack stack,
                        size_t max_frames)
{
    usp_put(out, "\"depth\":%u,\"frames\":[", (uint64_t)stack.depth);
    for (size_t i = 0, written = 0; i < stack.depth;) {
        usp_put(out, i ? "," : "");
        struct repeat gap = gap_at(stack, i, written, max_frames);
        if (gap.length) {
            usp_put(out, "{\"index\":%u,\"skipped\":%u,\"period\":%u}", (uint64_t)i, gap.length,
                    gap.period);
            i += gap.length;
            continue;
        }
        uint64_t word = word_at(stack, i);
        put_frame_json(out, i++, usp_name_frame(namer, word, module_of(word)),
                       word & FRAME_INFERRED);
        written++;
    }
    usp_put(out, "]");
    if (stack.end != UNSPOOL_END_WHOLE)
        usp_put(out, ",\"truncated\":\"%s\"", unspool_end_name(stack.end));
}
