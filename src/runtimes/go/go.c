/* Go. Its names and unwind rules come from table/, so little is left to know of a process. */
#include "runtimes/go/goroutines.h"
#include "runtimes/go/table/program.h"

static void *open_binary(struct binary *binary)
{
    struct go_program program;
    return usp_go_open(&program, &binary->elf) ? g_memdup2(&program, sizeof program) : NULL;
}

/* A thread that is on its system stack has its callers on a goroutine's. */
static bool is_used_by(const struct elf *elf)
{
    struct go_program program;
    return usp_go_open(&program, elf);
}

const struct runtime go_runtime = {
    .name = "go",
    .title = "Go",
    .has_own_heap = true,
    .open_binary = open_binary,
    .is_used_by = is_used_by,
    .list_tasks = go_list_goroutines,
};
