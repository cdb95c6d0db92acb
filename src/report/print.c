/* Stacks for logs: unspool_print, unspool_snprint and unspool_stack_dump. */
#include <errno.h>

#include <unspool/report.h>

#include "capture/capture.h"
#include "capture/stack_table.h"
#include "report/scratch.h"
#include "report/stack_text.h"

static void put_stack_from(struct writer *out, struct scratch *scratch, const struct caller *caller)
{
    struct stack stack = {.frames = scratch->frames};
    stack.depth = usp_capture_from(caller, scratch->frames, SCRATCH_FRAMES, &stack.end);
    usp_put_stack(out, &scratch->namer, stack, SIZE_MAX);
}

static void put_stack_of_id(struct writer *out, struct namer *namer, struct stack_node node)
{
    for (size_t index = 0; node.depth; index++) {
        struct stack_node caller = {0};
        usp_stack_table_get(node.caller, &caller);
        uint64_t word = frame_word_to_name(node.frame, caller.depth ? caller.frame : 0);
        usp_put_frame(out, namer, index, word, node.module);
        node = caller;
    }
    usp_put_stack_end(out, node.end);
}

static void put_all_ids(struct writer *out, struct namer *namer)
{
    namer->nameless = true;
    for (uint32_t id = 1, limit = usp_stack_table_limit(); id < limit && !out->error; id++) {
        struct stack_node node;
        if (usp_stack_table_get(id, &node) && node.issued) {
            usp_put(out, "stack %u:\n", (uint64_t)id);
            put_stack_of_id(out, namer, node);
        }
    }
}

/* Writes the stack from `caller` or, if that is NULL, the stack of each id. */
static int write_stacks(int fd, const struct caller *caller)
{
    if (fd < 0) {
        errno = EBADF;
        return -1;
    }
    int error = errno;
    struct scratch *scratch = usp_scratch_take();
    if (!scratch)
        return -1;
    struct writer out = writer_over(scratch->text, SCRATCH_TEXT, fd);
    if (caller)
        put_stack_from(&out, scratch, caller);
    else
        put_all_ids(&out, &scratch->namer);
    int result = usp_flush(&out);
    usp_scratch_give_back(scratch);
    errno = result ? out.error : error;
    return result;
}

CAPTURE_ENTRY int unspool_print(int fd)
{
    struct caller caller = THIS_CALLER();
    return write_stacks(fd, &caller);
}

int unspool_stack_dump(int fd)
{
    return write_stacks(fd, NULL);
}

CAPTURE_ENTRY int unspool_snprint(char *buffer, size_t size)
{
    struct caller caller = THIS_CALLER();
    int error = errno;
    struct writer out = writer_over(buffer, size ? size - 1 : 0, -1);
    struct scratch *scratch = usp_scratch_take();
    if (scratch) {
        put_stack_from(&out, scratch, &caller);
        usp_scratch_give_back(scratch);
        errno = error;
    }
    if (size)
        buffer[out.used] = '\0';
    return scratch ? (int)out.total : -1;
}
