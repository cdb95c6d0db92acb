/* Finds each process's interpreter, walks stopped threads, and merges the two kinds of stack.
 *
 * Each native call of the interpreter leaves a marker in its own stack frame, and the chain of
 * Python frames runs through those markers. So a marker's address says exactly which native frame
 * runs which Python ones, with no symbol and no counting.
 */
#include "sampler/python.h"

#include "record/python_codes.h"
#include "runtimes/python.h"
#include "runtimes/python_walk.h"
#include "target/procfs.h"

struct python {
    bool keep_interpreter;
    struct python_codes *codes;
    GArray *merged; /* struct python_merged_frame */
    struct python_walk walk;
    struct python_code code;
    struct python_hints hints;
};

/* Attached to every binary that we have looked at. */
struct examined_binary {
    enum python_support support;
    struct python_binary python;
    char *problem;
};

/* One copy of CPython in a process, with run-time addresses. */
struct interpreter {
    struct python_process process;
    const struct binary *binary;
    bool is_folded; /* all of the binary's code is the interpreter's */
    uint64_t loop_start, loop_size;
};

enum { MAX_INTERPRETERS = 8 };

/* Attached to a layout. A process may load several copies, of which as a rule one is started. */
struct interpreters {
    uint64_t generation;
    size_t count;
    const struct interpreter *started; /* NULL until one has been seen to be */
    const char *problem;
    struct interpreter each[];
};

struct python *python_new(bool keep_interpreter)
{
    struct python *python = g_new0(struct python, 1);
    python->keep_interpreter = keep_interpreter;
    python->codes = python_codes_new();
    python->merged = g_array_new(false, false, sizeof(struct python_merged_frame));
    return python;
}

void python_free(struct python *python)
{
    python_codes_free(python->codes);
    g_array_unref(python->merged);
    g_free(python);
}

bool python_use_bpf(struct python *python, struct bpf_object *object)
{
    return python_codes_use_bpf(python->codes, object);
}

static G_DEFINE_QUARK(python, python);

static uint64_t hash_seed(void)
{
    static uint64_t seed;
    if (!seed)
        seed = (uint64_t)g_random_int() << 32 | g_random_int();
    return seed;
}

static void free_examined(void *data)
{
    g_free(((struct examined_binary *)data)->problem);
    g_free(data);
}

static const struct examined_binary *examine(struct binary *binary)
{
    struct examined_binary *examined = g_datalist_id_get_data(&binary->attachments, python_quark());
    if (examined)
        return examined;
    examined = g_new0(struct examined_binary, 1);
    examined->support = usp_python_open(&examined->python, &binary->elf);
    binary_release_pages(binary);
    examined->python.process.hash_seed = hash_seed();
    if (examined->support == PYTHON_UNSUPPORTED)
        examined->problem = g_strdup_printf("%s shows native frames only, since its Python is %s",
                                            binary->path, examined->python.problem);
    g_datalist_id_set_data_full(&binary->attachments, python_quark(), examined, free_examined);
    return examined;
}

void python_expect(struct python *python, struct binary *program)
{
    if (!program || examine(program)->support != PYTHON_SUPPORTED)
        return;
    uint64_t start = UINT64_MAX, end = 0;
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(&program->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X)) {
            start = MIN(start, segment.p_vaddr);
            end = MAX(end, segment.p_vaddr + segment.p_filesz);
        }
    }
    struct python_process process = examine(program)->python.process;
    python_relocate(&process, -start);
    python_codes_add_program(python->codes, python_program_key(start, end), &process);
}

static void use_copies(struct interpreter *interpreter, const struct mapping *library,
                       const struct mapping *host)
{
    const struct python_binary *copies = &examine(host->binary)->python;
    if (copies->process.code_type)
        interpreter->process.code_type = host->bias + copies->process.code_type;
    if (copies->runtime)
        interpreter->process.interpreters +=
            host->bias + copies->runtime - library->bias - examine(library->binary)->python.runtime;
}

static struct interpreter interpreter_in(const struct mapping *mapping)
{
    const struct python_binary *python = &examine(mapping->binary)->python;
    /* Any other name is that of a program with CPython linked in, and code of its own. */
    g_autofree char *name = g_path_get_basename(mapping->binary->path);
    struct interpreter interpreter = {.process = python->process,
                                      .binary = mapping->binary,
                                      .is_folded = g_str_has_prefix(name, "python") ||
                                                   g_str_has_prefix(name, "libpython"),
                                      .loop_start = mapping->bias + python->loop_start,
                                      .loop_size = python->loop_size};
    python_relocate(&interpreter.process, mapping->bias);
    return interpreter;
}

static const struct mapping *mapping_at(const struct layout *layout, size_t index)
{
    return &g_array_index(layout->mappings, struct mapping, index);
}

/* The program, if it holds copies of libpython's data. */
static const struct mapping *find_host(const struct layout *layout)
{
    for (size_t i = 0; i < layout->mappings->len; i++) {
        const struct mapping *mapping = mapping_at(layout, i);
        const struct examined_binary *examined = mapping->binary ? examine(mapping->binary) : NULL;
        if (examined && examined->support == PYTHON_ABSENT &&
            (examined->python.runtime || examined->python.process.code_type))
            return mapping;
    }
    return NULL;
}

static void find_interpreters(struct interpreters *found, const struct layout *layout)
{
    found->generation = layout->generation;
    const struct mapping *host = find_host(layout), *last = NULL;
    uint64_t oldest = UINT64_MAX;
    for (size_t i = 0; i < layout->mappings->len && found->count < MAX_INTERPRETERS; i++) {
        const struct mapping *mapping = mapping_at(layout, i);
        const struct examined_binary *examined = mapping->binary ? examine(mapping->binary) : NULL;
        if (examined && examined->problem)
            found->problem = examined->problem;
        if (!examined || examined->support != PYTHON_SUPPORTED ||
            (last && last->binary == mapping->binary && last->bias == mapping->bias))
            continue;
        last = mapping;
        struct interpreter interpreter = interpreter_in(mapping);
        if (host)
            use_copies(&interpreter, mapping, host);
        /* The one that was loaded first is the best guess, for a process that can't be read. */
        size_t slot = mapping->generation < oldest ? 0 : found->count;
        oldest = MIN(oldest, mapping->generation);
        found->each[found->count++] = found->each[slot];
        found->each[slot] = interpreter;
    }
}

static struct interpreters *interpreters_of(struct layout *layout)
{
    struct interpreters *found = g_datalist_id_get_data(&layout->attachments, python_quark());
    if (found && found->generation == layout->generation)
        return found;
    found = g_malloc0(sizeof *found + MAX_INTERPRETERS * sizeof *found->each);
    find_interpreters(found, layout);
    found = g_realloc(found, sizeof *found + found->count * sizeof *found->each);
    g_datalist_id_set_data_full(&layout->attachments, python_quark(), found, g_free);
    return found;
}

static bool has_started(const struct interpreter *interpreter, pid_t tid)
{
    uint64_t first;
    return process_read(tid, interpreter->process.interpreters, &first, sizeof first) && first;
}

const struct python_process *python_process_of(struct layout *layout)
{
    struct interpreters *found = interpreters_of(layout);
    for (size_t i = 0; found->count > 1 && i < found->count && !found->started; i++)
        if (has_started(&found->each[i], procfs_live_thread(layout->pid)))
            found->started = &found->each[i];
    if (found->started)
        return &found->started->process;
    return found->count ? &found->each[0].process : NULL;
}

void python_expect_process(struct python *python, struct layout *layout)
{
    if (python_process_of(layout))
        python_codes_add_program(python->codes, python_process_key(layout->pid),
                                 python_process_of(layout));
}

const char *python_problem(struct layout *layout)
{
    return interpreters_of(layout)->problem;
}

/* Whether the interpreter's loop is among the frames from `first` outwards. */
static bool has_loop_from(const struct interpreters *found, const struct walked_stack *native,
                          size_t first)
{
    for (const struct interpreter *each = found->each; each < found->each + found->count; each++)
        for (size_t i = first; i < native->depth; i++)
            if (frame_word_lookup_pc(native->frames[i]) - each->loop_start < each->loop_size)
                return true;
    return false;
}

static bool is_folded(const struct interpreters *found, const struct mapping *mapping)
{
    for (size_t i = 0; mapping && i < found->count; i++)
        if (found->each[i].binary == mapping->binary)
            return found->each[i].is_folded;
    return false;
}

struct stopped_walk {
    const struct memory *memory;
    struct python_codes *codes;
};

static bool python_read(struct python_walker *walker, uint64_t address, void *out, uint32_t size)
{
    const struct memory *memory = ((struct stopped_walk *)walker->context)->memory;
    return memory->read(memory->context, address, out, size);
}

static void python_loop(uint32_t count, python_loop_body *body, struct python_walker *walker)
{
    for (uint32_t i = 0; i < count && !body(i, walker); i++)
        continue;
}

static bool python_share_code(struct python_walker *walker)
{
    python_codes_add(((struct stopped_walk *)walker->context)->codes, walker->code,
                     python_code_size(walker->code));
    return true;
}

const struct python_stack *python_walk_stopped(struct python *python, struct layout *layout,
                                               const struct memory *memory, uint64_t thread_pointer)
{
    const struct interpreters *found = interpreters_of(layout);
    if (!memory->read || !thread_pointer)
        return NULL;
    python->walk.thread_pointer = thread_pointer;
    struct stopped_walk stopped = {memory, python->codes};
    struct python_walker walker = {&python->walk, &python->code, &python->hints, &stopped};
    for (size_t i = 0; i < found->count; i++) {
        python->walk.process = found->each[i].process;
        python->walk.identity = python_mix(hash_seed() + i, layout->generation << 8);
        if (python_walk(&walker))
            return &python->walk.stack;
    }
    return NULL;
}

/* The end of the group of frames that starts at `first`; or `first`, if that can't be placed. */
static size_t group_end(const struct python_stack *stack, size_t first)
{
    for (size_t i = first; i < MIN(stack->count, PYTHON_MAX_FRAMES); i++)
        if (stack->frames[i].stack_address)
            return i + 1;
    return first;
}

static void add_python_frames(struct python *python, const struct python_frame *frames,
                              size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct python_place place = {"[python]", "", 0};
        python_codes_find(python->codes, &frames[i], &place);
        struct python_merged_frame frame = {place.function, place.file, place.line, 0};
        g_array_append_val(python->merged, frame);
    }
}

static bool frame_holds(const struct walked_stack *native, size_t index, uint64_t address)
{
    return index + 1 < native->depth && native->stack_pointers[index] <= address &&
           address < native->stack_pointers[index + 1];
}

/* How many native frames, from the innermost, we know all the Python frames of. */
static size_t explained_depth(const struct interpreters *found, const struct python_stack *stack,
                              const struct walked_stack *native)
{
    size_t depth = 0, next = 0, end = group_end(stack, 0);
    for (size_t i = 0; i < native->depth && end > next; i++) {
        if (frame_holds(native, i, stack->frames[end - 1].stack_address)) {
            depth = i + 1;
            next = end;
            end = group_end(stack, next);
        }
    }
    /* A loop further out runs another interpreter's frames. */
    bool has_placed_all =
        next == stack->count && !stack->is_cut_short && !has_loop_from(found, native, depth);
    /* The outermost frame stays, to show that the stack is whole. */
    return has_placed_all && depth ? native->depth - 1 : depth;
}

const char *python_missing_frames(struct layout *layout, const struct python_stack *stack,
                                  const struct walked_stack *native)
{
    const struct interpreters *found = interpreters_of(layout);
    if (!has_loop_from(found, native, stack ? explained_depth(found, stack, native) : 0))
        return NULL;
    return "some stacks show _PyEval_EvalFrameDefault in place of Python frames that could not be "
           "read";
}

size_t python_merge(struct python *python, struct layout *layout, const struct python_stack *stack,
                    const struct walked_stack *native, const struct python_merged_frame **merged)
{
    const struct interpreters *found = interpreters_of(layout);
    size_t foldable = python->keep_interpreter ? 0 : explained_depth(found, stack, native);
    python_codes_trim(python->codes);
    g_array_set_size(python->merged, 0);

    size_t next = 0, end = group_end(stack, 0);
    bool calls_loop = false;
    for (size_t i = 0; i < native->depth; i++) {
        bool runs_python =
            end > next && frame_holds(native, i, stack->frames[end - 1].stack_address);
        if (runs_python) {
            add_python_frames(python, &stack->frames[next], end - next);
            next = end;
            end = group_end(stack, next);
        }
        const struct mapping *mapping =
            layout_find(layout, frame_word_lookup_pc(native->frames[i]));
        /* Under -X perf, the loop is called through generated code that names the function. */
        bool is_trampoline = calls_loop && mapping && !mapping->path;
        calls_loop = runs_python;
        if (i >= foldable || !(runs_python || is_trampoline || is_folded(found, mapping)))
            g_array_append_val(python->merged, ((struct python_merged_frame){.native_index = i}));
    }
    /* The callers of a native stack that is cut short are still known, as far
     * as they are Python. */
    if (native->end != UNSPOOL_END_WHOLE && next < stack->count)
        add_python_frames(python, &stack->frames[next],
                          MIN(stack->count, PYTHON_MAX_FRAMES) - next);
    *merged = (const struct python_merged_frame *)python->merged->data;
    return python->merged->len;
}
