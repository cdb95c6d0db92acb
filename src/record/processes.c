/* The reports that change a process or its mappings. */
#include "record/state.h"

static void load_layout(struct recorder *recorder, struct process *process, pid_t tid)
{
    struct host *host = recorder->host;
    if (!process->layout)
        tasks_reset_layout(&recorder->tasks, process, NULL);
    if (host->load_layout && !host->load_layout(host, process->layout, tid))
        recorder_note(recorder, "some stacks are cut short, since we may not read the mappings of "
                                "their processes; that takes CAP_SYS_PTRACE");
}

struct layout *layout_of(struct recorder *recorder, struct thread *thread)
{
    if (!thread->process->layout)
        load_layout(recorder, thread->process, 0);
    return thread->process->layout;
}

struct layout *recorder_layout(struct recorder *recorder, pid_t pid, pid_t tid)
{
    return layout_of(recorder, tasks_get(&recorder->tasks, pid, tid));
}

struct layout *recorder_reload(struct recorder *recorder, pid_t pid, pid_t tid)
{
    struct thread *thread = tasks_get(&recorder->tasks, pid, tid);
    load_layout(recorder, thread->process, tid);
    return thread->process->layout;
}

void recorder_fork(struct recorder *recorder, pid_t parent_pid, pid_t parent_tid, pid_t pid,
                   pid_t tid)
{
    struct thread *parent = tasks_get(&recorder->tasks, parent_pid, parent_tid);
    if (pid != parent_pid)
        layout_of(recorder, parent);
    tasks_fork(&recorder->tasks, parent, pid, tid);
}

void recorder_exec(struct recorder *recorder, pid_t pid, const char *name)
{
    tasks_exec(&recorder->tasks, tasks_get(&recorder->tasks, pid, pid), name);
}

void recorder_rename(struct recorder *recorder, pid_t pid, pid_t tid, const char *name)
{
    tasks_rename(tasks_get(&recorder->tasks, pid, tid), name);
}

void recorder_map(struct recorder *recorder, pid_t pid, pid_t tid, const struct mapped_file *file)
{
    recorder->host->map(recorder->host, recorder_layout(recorder, pid, tid), file);
}

void recorder_distrust(struct recorder *recorder)
{
    recorder->distrusts = true;
    recorder_note(recorder, "we fell behind the kernel's reports of processes and their mappings, "
                            "so the samples of that time are lost");
}

void recorder_start_afresh(struct recorder *recorder)
{
    recorder->distrusts = false;
    tasks_reread(&recorder->tasks);
}
