/* One address or one frame at a time, for programs that print stacks their own way. */
#include <errno.h>

#include <unspool/report.h>

#include "capture/stack_table.h"
#include "report/scratch.h"

static void copy_text(char *text, size_t size, struct bytes from)
{
    struct writer out = writer_over(text, size - 1, -1);
    usp_put_bytes(&out, from.data, from.size);
    text[out.used] = '\0';
}

int unspool_lookup(const void *address, struct unspool_place *place)
{
    int error = errno;
    struct scratch *scratch = usp_scratch_take();
    if (!scratch)
        return -1;
    uint64_t pc = frame_word_pc((uintptr_t)address);
    struct frame_label label =
        usp_name_frame(&scratch->namer, pc | FRAME_INTERRUPTED, usp_module_number(pc));
    copy_text(place->name, sizeof place->name, label.symbol);
    copy_text(place->module, sizeof place->module, label.place.path);
    struct writer id = writer_over(place->build_id, sizeof place->build_id - 1, -1);
    usp_put(&id, "%b", label.place.build_id);
    place->build_id[id.used] = '\0';
    place->offset = label.offset;
    place->address = label.place.address;
    usp_scratch_give_back(scratch);
    errno = *place->module ? error : ENOENT;
    return *place->module ? 0 : -1;
}

int unspool_stack_next(uint32_t *id, void **frame, unsigned *flags, enum unspool_end *end)
{
    struct stack_node node = {.end = UNSPOOL_END_FULL}, caller = {0};
    if (!usp_stack_table_get(*id, &node) || !node.depth) {
        *end = node.end;
        return 0;
    }
    usp_stack_table_get(node.caller, &caller);
    uint64_t word = frame_word_to_name(node.frame, caller.depth ? caller.frame : 0);
    bool is_loaded = usp_module_number(frame_word_lookup_pc(word)) == node.module;
    *frame = (void *)(uintptr_t)frame_word_pc(word);
    *flags = word >> FRAME_FLAGS_SHIFT | (is_loaded ? 0 : UNSPOOL_FRAME_UNLOADED);
    *id = node.caller;
    return 1;
}
