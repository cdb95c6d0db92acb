/* Forks the command and holds it at a gate: a socket that it reads before its exec.
 *
 * A byte opens the gate. If we close it instead, or die, the command exits. It answers a failed
 * exec with its errno.
 */
#include "sources/launch.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/clock.h"

static bool fail(const char *name, int cause, GError **error)
{
    g_set_error(error, LAUNCH_ERROR, cause == ENOENT ? LAUNCH_NOT_FOUND : LAUNCH_CANNOT_RUN,
                "cannot run %s: %s", name,
                cause == ENOENT && !strchr(name, '/') ? "no such command on the PATH"
                                                      : g_strerror(cause));
    return false;
}

static _Noreturn void wait_and_exec(int gate, const char *program, char **command)
{
    char go;
    if (TEMP_FAILURE_RETRY(read(gate, &go, 1)) == 1) {
        /* Unlike execv, this runs a script with no #! line through the shell. */
        execvp(program, command);
        int cause = errno;
        send(gate, &cause, sizeof cause, MSG_NOSIGNAL);
    }
    _exit(LAUNCH_CANNOT_RUN);
}

bool launch_prepare(struct launch *launch, char **command, GError **error)
{
    g_autofree char *program = g_find_program_in_path(command[0]);
    if (!program)
        return fail(command[0],
                    strchr(command[0], '/') && access(command[0], F_OK) == 0 ? EACCES : ENOENT,
                    error);
    int gate[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) != 0)
        return fail(command[0], errno, error);
    pid_t pid = fork();
    if (pid == 0) {
        close(gate[0]);
        /* A script sees the name that it was run by. */
        wait_and_exec(gate[1], strchr(command[0], '/') ? command[0] : program, command);
    }
    int cause = errno;
    close(gate[1]);
    if (pid < 0) {
        close(gate[0]);
        return fail(command[0], cause, error);
    }
    /* If our parent ignores SIGCHLD then so do we, and the exit status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    *launch = (struct launch){.program = g_steal_pointer(&program), .pid = pid, .gate = gate[0]};
    return true;
}

char *launch_interpreter(const struct launch *launch)
{
    char line[256] = "";
    FILE *file = fopen(launch->program, "re");
    bool is_script = file && fgets(line, sizeof line, file) && g_str_has_prefix(line, "#!");
    if (file)
        fclose(file);
    char *rest, *found = NULL;
    for (char *word = is_script ? strtok_r(line + 2, " \t\r\n", &rest) : NULL; word && !found;
         word = strtok_r(NULL, " \t\r\n", &rest))
        if (!g_str_has_suffix(word, "/env"))
            found = g_find_program_in_path(word);
    return found ? found : g_strdup(launch->program);
}

void launch_release(struct launch *launch)
{
    launch->released = send(launch->gate, "", 1, MSG_NOSIGNAL) == 1;
}

bool launch_poll(struct launch *launch)
{
    siginfo_t info = {0};
    struct rusage usage;
    if (!launch->ended && waitid(P_PID, launch->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        info.si_pid && info.si_code != CLD_TRAPPED && info.si_code != CLD_STOPPED &&
        wait4(launch->pid, &launch->wait_status, 0, &usage) > 0) {
        launch->ended = true;
        timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
        launch->cpu_ns = usage.ru_utime.tv_sec * NS_PER_SECOND + usage.ru_utime.tv_usec * 1000;
    }
    return launch->ended;
}

bool launch_check(struct launch *launch, GError **error)
{
    int cause;
    if (recv(launch->gate, &cause, sizeof cause, MSG_DONTWAIT) != sizeof cause)
        return true;
    if (cause != ENOENT)
        return fail(launch->program, cause, error);
    g_set_error(error, LAUNCH_ERROR, LAUNCH_NOT_FOUND,
                "cannot run %s: its interpreter or loader is missing", launch->program);
    return false;
}

void launch_clear(struct launch *launch)
{
    if (!launch->program)
        return;
    close(launch->gate);
    if (!launch->released && !launch->ended)
        waitpid(launch->pid, NULL, 0);
    g_clear_pointer(&launch->program, g_free);
}
