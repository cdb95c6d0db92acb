/* Adds an interpreter's frames to each thread of a crash report.
 *
 * The heap may be what is damaged, so every read is checked.
 */
#include "capture/memory.h"
#include "report/crash.h"
#include "runtimes/self.h"

enum { MOST_FRAMES = 1024, COPY_BYTES = 32 << 20 };

struct workspace {
    uint64_t room[SELF_ROOM_BYTES / sizeof(uint64_t)];
    struct runtime_stack stack;
    struct self_call call;
    size_t copy_count, used_words;
    struct bytes copies[2 * MOST_FRAMES];
    uint64_t words[COPY_BYTES / sizeof(uint64_t)];
};

/* A crash may come during a dump, but then that never goes on. */
static struct workspace *workspace;

static struct bytes find_copy(uint64_t id)
{
    for (size_t i = workspace->copy_count; i-- > 0;)
        if (memcmp(workspace->copies[i].data, &id, sizeof id) == 0)
            return workspace->copies[i];
    return (struct bytes){0};
}

static void keep_copy(const void *copy, size_t size)
{
    if (find_copy(*(const uint64_t *)copy).size || workspace->copy_count == 2 * MOST_FRAMES ||
        size > COPY_BYTES - workspace->used_words * sizeof(uint64_t))
        return;
    workspace->copies[workspace->copy_count++] =
        (struct bytes){memcpy(workspace->words + workspace->used_words, copy, size), size};
    workspace->used_words += (size + 7) / sizeof(uint64_t);
}

static bool read_checked(void *unused, uint64_t address, void *out, size_t size)
{
    (void)unused;
    return !size || usp_memory_copy(address, out, size);
}

static const struct self_call *describe(const struct runtime_frame *frame)
{
    struct self_call *call = &workspace->call;
    if (!usp_self_describe(find_copy(frame->code), frame, call)) {
        memcpy(call->function, "[unknown]", sizeof "[unknown]");
        call->file[0] = '\0';
        call->line = 0;
    }
    return call;
}

static void put_json(struct writer *out, const struct runtime_stack *stack)
{
    usp_put(out, ",\"runtime_frames\":[");
    for (size_t i = 0; i < stack->count; i++) {
        const struct self_call *call = describe(&stack->frames[i]);
        usp_put(out, "%s{\"runtime\":\"%s\",\"function\":%j,\"file\":%j,\"line\":%u}", i ? "," : "",
                call->runtime, bytes_of_string(call->function), bytes_of_string(call->file),
                (uint64_t)call->line);
    }
    usp_put(out, stack->cut_short ? "],\"runtime_frames_truncated\":true" : "]");
}

static void put_text(struct writer *out, const struct runtime_stack *stack)
{
    const struct runtime_frame *frame = stack->frames, *end = frame + stack->count;
    for (const char *runtime = NULL; frame < end;) {
        const struct self_call *call = describe(frame);
        if (call->runtime != runtime)
            usp_put(out, "its %s frames:\n", runtime = call->runtime);
        usp_put(out, "  %t at %t:%u\n", bytes_of_string(call->function),
                bytes_of_string(call->file), (uint64_t)call->line);
        const struct runtime_frame *first = frame++;
        while (frame < end && frame->code == first->code && frame->position == first->position)
            frame++;
        if (frame - first > 2)
            usp_put(out, "  [the frame above repeats %u more times]\n",
                    (uint64_t)(frame - first - 1));
        else
            frame = first + 1;
    }
    if (stack->cut_short)
        usp_put(out, "  [truncated: too deep, or damaged]\n");
}

static void put_runtime_frames(struct writer *out, uint64_t thread_pointer)
{
    if (!thread_pointer || !usp_self_has_runtime() ||
        !(workspace = usp_memory_map(sizeof *workspace)))
        return;
    struct runtime_walker walker = {.identity = own_pid(),
                                    .thread_pointer = thread_pointer,
                                    .stack = &workspace->stack,
                                    .capacity = MOST_FRAMES,
                                    .read = read_checked,
                                    .share = keep_copy};
    usp_self_walk(&walker, workspace->room);
    if (workspace->stack.count)
        (crash_is_json() ? put_json : put_text)(out, &workspace->stack);
    usp_memory_unmap(workspace, sizeof *workspace);
}

__attribute__((constructor)) static void install(void)
{
    usp_crash_put_runtime_frames = put_runtime_frames;
}
