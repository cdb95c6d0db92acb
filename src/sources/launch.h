/* The command under a session: forked, held until the sampler is ready, and then let go.
 *
 * It gets the descriptors, signal mask and limits that we were started with.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Its codes are the exit statuses that a shell would give. */
#define LAUNCH_ERROR g_quark_from_static_string("unspool-launch")
enum { LAUNCH_CANNOT_RUN = 126, LAUNCH_NOT_FOUND = 127 };

struct launch {
    char *program; /* as found on the PATH */
    pid_t pid;
    int gate; /* a socket to the child, which its exec closes */
    bool released;
    bool ended; /* whoever reaps the command sets these two */
    int wait_status;
    uint64_t cpu_ns; /* once it has ended: its own, and that of the children it waited for */
};

/* Fails before the fork if there is no such program. */
bool launch_prepare(struct launch *launch, char **command, GError **error);

/* The file that will run: the program, or the one that its #! line names. The caller frees it. */
char *launch_interpreter(const struct launch *launch);

/* Lets the command go, without waiting for its exec, which a tracer may have to allow. */
void launch_release(struct launch *launch);

/* Whether the command has ended. Reaps it, but leaves its ptrace stops to the tracer. */
bool launch_poll(struct launch *launch);

/* Once it has ended: false if that was because its exec failed. */
bool launch_check(struct launch *launch, GError **error);

/* A command that is still held exits without having run. */
void launch_clear(struct launch *launch);
