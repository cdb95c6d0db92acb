/* What code a process has mapped, and the walk of a stack against it.
 *
 * A space holds one moment. Whoever feeds it applies changes and walks samples in order of time, so
 * each sample is read against the mappings of its own moment.
 *
 * 1. Mappings are executable, sorted and disjoint.
 * 2. Spaces with equal generations have equal mappings: every change takes a number never used.
 */
#pragma once

#include "target/binary.h"

struct mapping {
    uint64_t start, end, offset;
    uint64_t bias;         /* run-time address minus link-time address, if there is a binary */
    struct binary *binary; /* NULL for JIT code, and for a file that could not be read */
    char *path;            /* a GRefString; NULL for anonymous memory */
    uint64_t generation;   /* of the change that mapped it */
};

struct space {
    pid_t pid;        /* 0 for a core */
    uint16_t machine; /* EM_X86_64 or EM_AARCH64 */
    uint64_t generation;
    GArray *mappings;       /* struct mapping */
    struct binary *program; /* the main executable, or NULL */
    GData *attachments;     /* what other layers keep for it; a copy starts with none */
};

/* `machine` is 0 for this CPU. */
struct space *space_new(pid_t pid, uint16_t machine);
/* The space of a forked child. */
struct space *space_copy(const struct space *parent, pid_t pid);
/* Spaces are reference-counted. */
struct space *space_ref(struct space *space);
void space_unref(struct space *space);

/* Maps code over whatever was there. `binary` may be NULL. The first binary is the program. */
void space_map(struct space *space, const struct mapped_file *file, struct binary *binary);

/* Brings the space up to date with /proc/TID/maps. Its generation stays if nothing has changed. */
bool space_load(struct space *space, struct binaries *binaries, pid_t tid, GError **error);

/* NULL if no code is mapped there. Valid until the next change. */
const struct mapping *space_find(const struct space *space, uint64_t address);
