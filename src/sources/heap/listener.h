/* The socket where the command's processes hand over their tables. */
#pragma once

#include "heap/table.h"
#include "sources/session.h"

struct listener {
    int poller; /* readable when there may be a greeting */
    int socket;
    uint64_t token;
    GArray *connections; /* int: those that have yet to speak */
};

/* Names it, and the options, in our environment. Clear it even if this fails. */
bool listener_open(struct listener *listener, const struct session_options *options,
                   GError **error);
void listener_clear(struct listener *listener);

struct arrival {
    pid_t pid;
    int table; /* for the caller to close; -1 if the greeting has an error */
    struct heap_greeting greeting;
};

/* The next greeting, in the order that processes connected. Never waits. */
bool listener_next(struct listener *listener, struct arrival *arrival);
