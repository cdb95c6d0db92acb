/* The running descendants of some processes, from /proc. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* `roots` and the result are arrays of pid_t. It has each root, and with `with_children` all of
 * their descendants but us. A process comes after its ancestors. */
GArray *descendants_of(const GArray *roots, bool with_children);

bool pids_contain(const GArray *pids, pid_t pid);
