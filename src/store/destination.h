/* A destination: a place that an agent's batches go to. Some only receive. One that also answers
 * queries is a store (store.h). A destination is used by one thread at a time. */
#pragma once

#include "store/batch.h"
#include "target/error.h"

struct destination_options {
    const struct destination_type *type; /* NULL for the one that accepts the location */
    const char *location;                /* a path or a URL */
    const char *credentials;             /* "user:password", or NULL */
    const GPtrArray *headers;            /* "Name: value" for each request, or NULL */
    const char *ca_file;                 /* or NULL, for the system's */
    /* An agent's; else NULL. Once the int is set, from any thread, requests to a server fail. */
    const int *cancelled;
    /* Tells the user something, from any thread. May be NULL. */
    void (*say)(const char *format, ...) G_GNUC_PRINTF(1, 2);
};

enum store_access { STORE_READ, STORE_WRITE };

struct destination {
    /* Checks that the server is ready, and prepares it if need be. May be NULL. */
    bool (*connect)(struct destination *destination, GError **error);
    /* Sends the batches, whose stacks are in `names`. After a failure the same batches come again,
     * but after ERROR_TOO_LARGE only fewer, and a single one is dropped. After ERROR_REJECTED it is
     * dropped at once. */
    bool (*write)(struct destination *destination, const GPtrArray *batches,
                  const struct names *names, GError **error);
    void (*close)(struct destination *destination);
    bool takes_one_batch; /* in each write */
};

struct destination_type {
    bool (*accepts)(const char *location); /* NULL if only `type` in the options selects it */
    /* Contacts no server yet. A file is created if it is opened for writing. */
    struct destination *(*open)(const struct destination_options *options, enum store_access access,
                                GError **error);
    bool is_store; /* what open() returns is the first member of a struct store */
};

/* The registry. Each NAME is a folder, or a file in export/, which defines NAME_type. */
#define DESTINATION_TYPES(X) \
    X(clickhouse)            \
    X(local)                 \
    X(otlp)                  \
    X(pyroscope)

#define DECLARE_TYPE(name) extern const struct destination_type name##_type;
DESTINATION_TYPES(DECLARE_TYPE)
#undef DECLARE_TYPE

/* Any but the local store is on a server, and is fed through a spool. */
bool destination_is_remote(const struct destination_options *options);

/* Only a store opens for reading. */
struct destination *destination_open(const struct destination_options *options,
                                     enum store_access access, GError **error);
void destination_close(struct destination *destination);
