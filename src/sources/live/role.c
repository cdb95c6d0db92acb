/* Titles are "PROGRAM: [CLUSTER: ]ROLE DETAILS", or as with Redis, "ROLE DETAILS". */
#include "sources/live/role.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

enum { LONGEST_PROGRAM = 32 };

#define PROGRAM_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

static const char *const roles[] = {
    /* nginx, gunicorn and many other servers */
    "master", "worker", "cache manager", "cache loader", "privileged agent", "pool",
    /* PostgreSQL */
    "archiver", "autovacuum launcher", "autovacuum worker", "background writer", "checkpointer",
    "io worker", "logger", "logical replication launcher", "logical replication worker",
    "logical replication apply worker", "parallel worker", "slotsync worker", "startup",
    "stats collector", "walreceiver", "walsummarizer", "walwriter", NULL};

static const char *const whole_roles[] = {"redis-rdb-bgsave", "redis-aof-rewrite",
                                          "redis-rdb-to-slaves", NULL};

static bool starts_with_words(const char *text, const char *words)
{
    return g_str_has_prefix(text, words) && strchr(" ", text[strlen(words)]);
}

static const char *find_role(const char *const *list, const char *text)
{
    while (*list && !starts_with_words(text, *list))
        list++;
    return *list;
}

/* PostgreSQL's sessions are "USER DATABASE CLIENT ACTIVITY", whatever the user is called. */
static bool names_a_client(const char *text)
{
    return strstr(text, " [local]") ||
           g_regex_match_simple("\\S\\(\\d+\\)( |$)", text, G_REGEX_RAW, 0);
}

char *role_of_title(const char *title)
{
    size_t length = strspn(title, PROGRAM_CHARACTERS);
    if (!length || length > LONGEST_PROGRAM || !g_str_has_prefix(title + length, ": "))
        return g_strdup(find_role(whole_roles, title));
    const char *rest = title + length + 2, *cluster_end = strstr(rest, ": ");
    if (cluster_end && !find_role(roles, rest))
        rest = cluster_end + 2;
    const char *role = starts_with_words(rest, "walsender") ? "walsender"
                       : names_a_client(rest)               ? "backend"
                                                            : find_role(roles, rest);
    return role ? g_strdup_printf("%.*s: %s", (int)length, title, role) : NULL;
}
