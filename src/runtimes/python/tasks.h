/* The asyncio tasks that are suspended, each with its chain of awaits. */
#pragma once

#include "runtimes/python/objects.h"

/* Since 3.14, tasks are in linked lists, which the _asyncio module describes so. */
struct asyncio_offsets {
    uint64_t task_size, task_name, task_awaited_by, task_is_task, task_awaited_by_is_set;
    uint64_t task_coroutine, task_node;
    uint64_t interpreter_size, interpreter_tasks;
    uint64_t thread_size, thread_loop, thread_running_task, thread_tasks;
};

/* False unless the file has that module, of such a version. */
bool python_find_asyncio(const struct elf *elf, struct asyncio_offsets *offsets);

/* As a runtime's list_tasks(). `asyncio` may be NULL. */
void python_list_tasks(struct runtime_process *process, const struct python_process *python,
                       const struct asyncio_offsets *asyncio, runtime_task_fn *visit,
                       void *context);
