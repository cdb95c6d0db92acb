/* A server's processes share one name, and tell their roles in the titles that they set.
 *
 * A title also holds users, databases and addresses, and no syntax sets those apart: compare
 * "sshd: alice" with "nginx: worker". So a role is one of a list, and no other text after the
 * program's name is ever copied.
 */
#pragma once

/* Such as "postgres: walwriter", from a process's first argument. NULL if that is no title, or has
 * no role that we know. The caller frees it. */
char *role_of_title(const char *title);
