/* A process's cgroup, under cgroup v2, v1 or a mix of both. */
#pragma once

/* From the text of /proc/PID/cgroup, which may be NULL: the path that says best what the process
 * belongs to, or NULL. The caller frees it. */
char *cgroup_choose(const char *memberships);
