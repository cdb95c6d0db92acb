/* CPython: finds each process's interpreter, and names the frames that walk.h finds.
 *
 * Each native call of the interpreter leaves a marker in its own stack frame, and the chain of
 * Python frames runs through those markers. So a marker's address is the host of the frames before.
 */
#include "runtimes/python/binary.h"
#include "runtimes/python/walk.h"
#include "runtimes/runtime.h"

struct examined_binary {
    enum python_support support;
    struct python_binary python;
    bool is_folded; /* all of the binary's code is the interpreter's */
    char problem[];
};

/* A process may load several copies of CPython, of which as a rule one is started. eBPF walks only
 * the first here. Each has run-time addresses. */
struct interpreters {
    struct python_process each[RUNTIME_MAX_MODULES];
    size_t count;
};

static void *open_binary(struct binary *binary)
{
    struct python_binary python;
    enum python_support support = usp_python_open(&python, &binary->elf);
    if (support == PYTHON_ABSENT && !python.runtime && !python.process.code_type)
        return NULL;
    python.process.hash_seed = runtime_hash_seed();
    g_autofree char *name = g_path_get_basename(binary->path);
    g_autofree char *problem =
        g_strdup_printf("%s shows native frames only, since its Python is %s", binary->path,
                        python.problem ? python.problem : "");
    struct examined_binary *examined = g_malloc(sizeof *examined + strlen(problem) + 1);
    /* Any other name is that of a program with CPython linked in, and code of its own. */
    *examined = (struct examined_binary){
        support, python, g_str_has_prefix(name, "python") || g_str_has_prefix(name, "libpython")};
    memcpy(examined->problem, problem, strlen(problem) + 1);
    return examined;
}

static bool expect(const void *data, uint64_t bias, void *walk_data)
{
    const struct examined_binary *examined = data;
    *(struct python_process *)walk_data = examined->python.process;
    python_relocate(walk_data, bias);
    return examined->support == PYTHON_SUPPORTED;
}

/* If the program holds copies of libpython's data, everything uses those. */
static void use_copies(struct python_process *interpreter, const struct runtime_process *process,
                       const struct runtime_module *library)
{
    const struct examined_binary *own = library->data;
    for (size_t i = 0; i < process->module_count; i++) {
        const struct runtime_module *host = &process->modules[i];
        const struct examined_binary *copies = host->data;
        if (copies->support != PYTHON_ABSENT)
            continue;
        if (copies->python.process.code_type)
            interpreter->code_type = host->bias + copies->python.process.code_type;
        if (copies->python.runtime)
            interpreter->interpreters +=
                host->bias + copies->python.runtime - library->bias - own->python.runtime;
        return;
    }
}

static uint64_t read_word(const struct memory *memory, uint64_t address)
{
    uint64_t word;
    return memory->read(memory->context, address, &word, sizeof word) ? word : 0;
}

static void attach(struct runtime_process *process)
{
    struct interpreters *found = process->state ? process->state : g_new(struct interpreters, 1);
    found->count = 0;
    uint64_t best = UINT64_MAX;
    for (size_t i = 0; i < process->module_count; i++) {
        const struct runtime_module *module = &process->modules[i];
        const struct examined_binary *examined = module->data;
        struct python_process interpreter;
        if (examined->support == PYTHON_UNSUPPORTED)
            process->problem = examined->problem;
        if (!expect(examined, module->bias, &interpreter))
            continue;
        use_copies(&interpreter, process, module);
        /* Until one has started, the one that was loaded first is the best guess. */
        bool has_started =
            process->module_count > 1 && read_word(process->memory, interpreter.interpreters);
        uint64_t rank = has_started ? 0 : module->generation;
        size_t slot = rank < best ? 0 : found->count;
        best = MIN(best, rank);
        found->each[found->count++] = found->each[slot];
        found->each[slot] = interpreter;
    }
    process->state = found;
    process->walk_data = found->count ? found : NULL;
    process->is_pending = found->count > 1 && best;
}

/* The lists of thread states may change meanwhile. */
static uint64_t find_thread(struct runtime_process *process, const struct memory *memory, pid_t tid)
{
    const struct python_process *python = process->walk_data;
    const struct python_layout *offsets = &python->layout;
    int left = PYTHON_MAX_THREADS;
    for (uint64_t interpreter = read_word(memory, python->interpreters); interpreter && left-- > 0;
         interpreter = read_word(memory, interpreter + offsets->interpreter_next)) {
        /* In every version, native_thread_id follows thread_id. */
        for (uint64_t state = read_word(memory, interpreter + offsets->interpreter_threads);
             state && left-- > 0; state = read_word(memory, state + offsets->thread_next))
            if (read_word(memory, state + offsets->thread_id + sizeof(uint64_t)) == (uint64_t)tid)
                return read_word(memory, state + offsets->thread_id);
    }
    return 0;
}

static enum runtime_walk_end walk(struct runtime_walker *runtime)
{
    static struct python_walk state;
    static struct python_code code;
    static struct python_hints hints;
    const struct interpreters *found = runtime->process;
    struct python_walker walker = {runtime, &state, &code, &hints};
    uint32_t first = runtime->stack->count;
    enum runtime_walk_end end = RUNTIME_WALK_WHOLE;
    for (size_t i = 0; runtime->thread_pointer && i < found->count; i++) {
        runtime->identity += i;
        end = python_walk(&walker, &found->each[i]);
        if (runtime->stack->count > first)
            break;
    }
    return end;
}

struct decoded_code {
    uint32_t last_instruction, last_line; /* outer frames stay at one call for many samples */
    size_t file;
    char text[]; /* the function's name, and then the file's */
};

static struct decoded_code *decode(struct bytes copy)
{
    char text[2 * PYTHON_MAX_UTF8];
    size_t file = usp_python_text(copy, PYTHON_NAME, text, PYTHON_MAX_UTF8) + 1;
    size_t size = file + usp_python_text(copy, PYTHON_FILE, text + file, PYTHON_MAX_UTF8) + 1;
    struct decoded_code *decoded = g_malloc(sizeof *decoded + size);
    *decoded = (struct decoded_code){.last_instruction = UINT32_MAX, .file = file};
    memcpy(decoded->text, text, size);
    return decoded;
}

static size_t describe(struct runtime_process *process, const struct runtime_frame *frame,
                       struct runtime_call *calls)
{
    (void)process;
    struct runtime_copy *copy = runtime_copy_find(frame->code);
    if (!copy || copy->bytes.size < offsetof(struct python_code, words))
        return 0;
    if (!copy->decoded)
        copy->decoded = decode(copy->bytes);
    struct decoded_code *decoded = copy->decoded;
    if (decoded->last_instruction != frame->position) {
        decoded->last_instruction = frame->position;
        decoded->last_line = usp_python_code_line(copy->bytes, frame->position);
    }
    calls[0] = (struct runtime_call){.function = decoded->text,
                                     .file = decoded->text + decoded->file,
                                     .line = decoded->last_line};
    return 1;
}

static unsigned role(const struct runtime_process *process, const struct mapping *mapping,
                     uint64_t pc)
{
    for (size_t i = 0; mapping && i < process->module_count; i++) {
        const struct examined_binary *examined = process->modules[i].data;
        if (process->modules[i].binary != mapping->binary || examined->support != PYTHON_SUPPORTED)
            continue;
        bool is_loop =
            pc - mapping->bias - examined->python.loop_start < examined->python.loop_size;
        return (examined->is_folded ? ROLE_INTERNAL : 0) | (is_loop ? ROLE_LOOP : 0);
    }
    return 0;
}

const struct runtime python_runtime = {
    .name = "python",
    .title = "Python",
    .open_binary = open_binary,
    .is_used_by = usp_python_is_used_by,
    .expect = expect,
    .attach = attach,
    .walk_data_size = sizeof(struct python_process),
    .find_thread = find_thread,
    .walk = walk,
    .describe = describe,
    .role = role,
    .missing_note = "some stacks show _PyEval_EvalFrameDefault in place of Python frames that "
                    "could not be read",
};
