/* Puts a plan's probes in place.
 *
 * A uprobe belongs either to a file, and then traps in every process that runs it, or to one
 * process, whose children don't inherit it. So a file gets the first kind if only the target is
 * running it. Any other, such as libc, gets the second, and each new process is probed when we hear
 * of it.
 */
#pragma once

#include <bpf/libbpf.h>

#include "sources/events/probes.h"

/* The plan and the program must outlive it. */
struct uprobes *uprobes_new(const struct sampler_setup *setup, struct probe_plan *plan,
                            const struct bpf_program *program);
/* Returns once every probe has been removed. */
void uprobes_free(struct uprobes *self);

bool uprobes_attach(struct uprobes *self, GError **error);

/* Whether to call uprobes_welcome() for each new process. */
bool uprobes_want_births(const struct uprobes *self);
void uprobes_welcome(struct uprobes *self, pid_t pid, uint64_t birth_ns);

/* A function has left by a tail call that the plan could not follow. Has such calls end at their
 * return address from now on. `flags` are those of the tail call's probe. */
void uprobes_watch_return(struct uprobes *self, const struct layout *layout, uint64_t address,
                          uint8_t flags);

/* Lets go of the processes that have ended. */
void uprobes_review(struct uprobes *self);
