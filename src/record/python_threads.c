/* Searches the interpreters' lists of thread states, which may change meanwhile. */
#include "record/python_threads.h"

#include "sampler/python.h"
#include "target/procfs.h"

enum { MOST_STATES = 4096 };

static uint64_t read_word(const struct memory *memory, uint64_t address)
{
    uint64_t word;
    return memory->read(memory->context, address, &word, sizeof word) ? word : 0;
}

uint64_t python_thread_pointer(struct layout *layout, const struct memory *memory, pid_t tid)
{
    const struct python_process *process = python_process_of(layout);
    if (!process)
        return 0;
    const struct python_layout *offsets = &process->layout;
    g_autofree char *status = procfs_read(tid, "status");
    uint64_t own_id = procfs_number(status, "\nNSpid:", tid);
    int left = MOST_STATES;
    for (uint64_t interpreter = read_word(memory, process->interpreters); interpreter && left-- > 0;
         interpreter = read_word(memory, interpreter + offsets->interpreter_next)) {
        /* In every version, native_thread_id follows thread_id. */
        for (uint64_t state = read_word(memory, interpreter + offsets->interpreter_threads);
             state && left-- > 0; state = read_word(memory, state + offsets->thread_next))
            if (read_word(memory, state + offsets->thread_id + sizeof(uint64_t)) == own_id)
                return read_word(memory, state + offsets->thread_id);
    }
    return 0;
}
