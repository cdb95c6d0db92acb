/* Stacks for logs: unspool_print and its relatives. */
#include <errno.h>

#include <unspool/report.h>

#include "capture/capture.h"
#include "capture/options.h"
#include "capture/stack_table.h"
#include "report/scratch.h"
#include "report/stack_text.h"

struct request {
    struct unspool_print_options options;
    const struct caller *caller; /* NULL for the stack of each id */
};

static bool read_request(struct request *request, const struct unspool_print_options *given)
{
    const struct unspool_print_options *options = &request->options;
    struct stack_node node;
    if (read_options(&request->options, sizeof *options, given) && options->skip >= 0 &&
        options->count >= 0 && !!options->frames + !!options->ucontext + !!options->id <= 1 &&
        (!options->id || usp_stack_table_get(options->id, &node)))
        return true;
    errno = EINVAL;
    return false;
}

static struct stack copy_frames(const struct unspool_print_options *options, uint64_t *words)
{
    bool fits = options->count <= SCRATCH_FRAMES;
    struct stack stack = {words, fits ? options->count : SCRATCH_FRAMES,
                          fits ? options->end : UNSPOOL_END_FULL};
    for (size_t i = 0; i < stack.depth; i++)
        words[i] = frame_word_pc((uintptr_t)options->frames[i]) |
                   (uint64_t)(options->flags ? options->flags[i] : 0) << FRAME_FLAGS_SHIFT;
    return stack;
}

static void put_all_ids(struct writer *out, struct namer *namer)
{
    namer->nameless = true;
    for (uint32_t id = 1, limit = usp_stack_table_limit(); id < limit && !out->error; id++) {
        struct stack_node node;
        if (usp_stack_table_get(id, &node) && node.issued) {
            usp_put(out, "stack %u:\n", (uint64_t)id);
            usp_put_stack_of_id(out, namer, id);
        }
    }
}

static uint32_t skip_frames_of_id(uint32_t id, int skip)
{
    for (struct stack_node node; skip-- && usp_stack_table_get(id, &node) && node.depth;)
        id = node.caller;
    return id;
}

static void put_request(struct writer *out, struct scratch *scratch, const struct request *request)
{
    const struct unspool_print_options *options = &request->options;
    struct stack stack = {.frames = scratch->frames};
    if (!request->caller) {
        put_all_ids(out, &scratch->namer);
        return;
    }
    if (options->id) {
        usp_put_stack_of_id(out, &scratch->namer, skip_frames_of_id(options->id, options->skip));
        return;
    }
    if (options->frames)
        stack = copy_frames(options, scratch->frames);
    else if (options->ucontext)
        stack.depth =
            usp_capture_context(options->ucontext, scratch->frames, SCRATCH_FRAMES, &stack.end);
    else
        stack.depth =
            usp_capture_from(request->caller, scratch->frames, SCRATCH_FRAMES, &stack.end);
    size_t skip = (size_t)options->skip < stack.depth ? (size_t)options->skip : stack.depth;
    usp_put_stack(out, &scratch->namer,
                  (struct stack){stack.frames + skip, stack.depth - skip, stack.end}, SIZE_MAX);
}

static int print(int fd, const struct caller *caller, const struct unspool_print_options *options)
{
    struct request request = {.caller = caller};
    if (fd < 0) {
        errno = EBADF;
        return -1;
    }
    int error = errno;
    struct scratch *scratch = read_request(&request, options) ? usp_scratch_take() : NULL;
    if (!scratch)
        return -1;
    struct writer out = writer_over(scratch->text, SCRATCH_TEXT, fd);
    put_request(&out, scratch, &request);
    int result = usp_flush(&out);
    usp_scratch_give_back(scratch);
    errno = result ? out.error : error;
    return result;
}

static int print_to_buffer(char *buffer, size_t size, const struct caller *caller,
                           const struct unspool_print_options *options)
{
    struct request request = {.caller = caller};
    int error = errno;
    struct writer out = writer_over(buffer, size ? size - 1 : 0, -1);
    struct scratch *scratch = read_request(&request, options) ? usp_scratch_take() : NULL;
    if (scratch) {
        put_request(&out, scratch, &request);
        usp_scratch_give_back(scratch);
        errno = error;
    }
    if (size)
        buffer[out.used] = '\0';
    return scratch ? (int)out.total : -1;
}

CAPTURE_ENTRY int(unspool_print)(int fd)
{
    return print(fd, &THIS_CALLER(), NULL);
}

CAPTURE_ENTRY int(unspool_print_with)(int fd, const struct unspool_print_options *options)
{
    return print(fd, &THIS_CALLER(), options);
}

CAPTURE_ENTRY int(unspool_snprint)(char *buffer, size_t size)
{
    return print_to_buffer(buffer, size, &THIS_CALLER(), NULL);
}

CAPTURE_ENTRY int(unspool_snprint_with)(char *buffer, size_t size,
                                        const struct unspool_print_options *options)
{
    return print_to_buffer(buffer, size, &THIS_CALLER(), options);
}

int unspool_stack_dump(int fd)
{
    return print(fd, NULL, NULL);
}
