/* CPython, from inside. The loader finds its data for us, wherever relocations have put that. */
#include "runtimes/self.h"

#include "runtimes/python/binary.h"
#include "runtimes/python/walk.h"

#define FROM_PYTHON(name) __asm__(#name) __attribute__((weak, visibility("default")))

extern const uint8_t python_runtime_state[] FROM_PYTHON(_PyRuntime);
extern const uint8_t python_code_type[] FROM_PYTHON(PyCode_Type);
extern const unsigned long python_version FROM_PYTHON(Py_Version);
extern const uint8_t python_since_3_9[] FROM_PYTHON(PyCMethod_New);
extern const uint8_t python_since_3_10[] FROM_PYTHON(Py_NewRef);
extern const uint8_t python_traces_references[] FROM_PYTHON(_Py_ForgetReference);

struct room {
    struct python_walk walk;
    struct python_code code;
};

_Static_assert(sizeof(struct room) <= SELF_ROOM_BYTES, "a walk fits in its room");

static bool describe_process(struct python_process *process)
{
    if (!python_runtime_state || !python_code_type)
        return false;
    struct python_build build = {
        .runtime = (uintptr_t)python_runtime_state,
        .runtime_bytes = {python_runtime_state, PYTHON_RUNTIME_HEAD_BYTES},
        .code_type = (uintptr_t)python_code_type,
        .version = &python_version ? python_version : 0,
        .is_since_3_9 = python_since_3_9,
        .is_since_3_10 = python_since_3_10,
        .traces_references = python_traces_references,
    };
    return !usp_python_choose_layout(process, &build);
}

static bool is_present(void)
{
    struct python_process process;
    return describe_process(&process);
}

static enum runtime_walk_end walk(struct runtime_walker *runtime, void *data)
{
    static struct python_hints hints;
    struct room *room = data;
    struct python_process process;
    describe_process(&process);
    return python_walk(&(struct python_walker){runtime, &room->walk, &room->code, &hints},
                       &process);
}

static bool describe(struct bytes copy, const struct runtime_frame *frame, struct self_call *call)
{
    if (copy.size < offsetof(struct python_code, words))
        return false;
    usp_python_text(copy, PYTHON_NAME, call->function, sizeof call->function);
    usp_python_text(copy, PYTHON_FILE, call->file, sizeof call->file);
    call->line = usp_python_code_line(copy, frame->position);
    return true;
}

const struct self_runtime usp_python_self = {"python", is_present, walk, describe};
