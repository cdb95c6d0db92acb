/* The goroutines that no thread is running. */
#pragma once

#include "runtimes/runtime.h"

/* As list_tasks(). Each module's data is a struct go_program. */
void go_list_goroutines(struct runtime_process *process, runtime_task_fn *visit, void *context);
