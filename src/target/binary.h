/* The files that targets run, each opened once, whatever the number of processes that map it.
 *
 * 1. Targets control these files and root may be the reader. So only regular files are opened,
 *    paths resolve inside the target's root, and a file must have the inode that the kernel
 *    reported.
 * 2. A binary is known by its file's identity, never by its path or the build id that it claims.
 * 3. A file may shrink while we have it mapped: the lost pages then read as zeros.
 */
#pragma once

#include <glib.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "image/elf.h"
#include "target/error.h"

/* The least that a page can be: the part of a binary that a core holds. */
enum { ELF_PAGE_BYTES = 4096 };

struct binary {
    char *path;           /* as the first process to map it saw it */
    int fd;               /* -1 if it came from bytes */
    int root;             /* that process's root directory; -1 if it is ours */
    uint64_t file_offset; /* of its ELF header, which is not 0 inside an archive or a bundle */
    struct elf elf;
    struct bytes build_id;
    struct stat identity;  /* when it was opened */
    GData *attachments;    /* what other layers keep for it, freed with it */
    unsigned symbol_flags; /* enum unspool_symbols_flags, for when its names are first needed */
    unsigned references;
};

/* Makes invariant 3 hold for every file that usp_map_file() maps. Opening a binary calls it. */
void binary_survive_shrinking(void);

/* Binaries are reference-counted. Both accept NULL. */
struct binary *binary_ref(struct binary *binary);
void binary_unref(struct binary *binary);

/* A file that the user names. It is no target's, so its names may wait for a debuginfod server. */
struct binary *binary_open(const char *path, GError **error);

/* Both take over the descriptor, whatever happens. The second is for a binary inside the file. */
struct binary *binary_from_fd(const char *path, int fd, GError **error);
struct binary *binary_from_part(const char *path, int fd, uint64_t offset, GError **error);

/* From an image that has no file, such as a vDSO. Copies the bytes. NULL unless they are ELF. */
struct binary *binary_from_bytes(const char *name, struct bytes image);

/* False once the file has been written to, after which its contents say
 * nothing about old samples. */
bool binary_is_intact(const struct binary *binary);

/* A file as the kernel reports it in a mapping. */
struct mapped_file {
    uint64_t start, end, offset;
    uint64_t device, inode; /* 0 for anonymous memory */
    const char *path;       /* in the process's own root; may end in " (deleted)" */
    uint64_t time_ns;       /* when it was mapped, by CLOCK_MONOTONIC; 0 if it is mapped now */
    bool shared;
};

/* Where in the file the binary starts whose code this maps. 0 if none is found. */
uint64_t binary_offset_in_file(int fd, const struct mapped_file *file);

/* Its path without " (deleted)". The caller frees it. */
char *mapped_file_name(const struct mapped_file *file);

/* The set of open binaries. */
struct binaries *binaries_new(void);
void binaries_free(struct binaries *binaries);

/* The binary behind a mapping of thread `tid`, which may have ended since. NULL if it is not ELF or
 * can't be had. Take a reference to keep it past binaries_trim(). */
struct binary *binaries_find(struct binaries *binaries, pid_t tid, const struct mapped_file *file);

/* Lets go of those that binaries_find() has not returned since the last call, and nobody holds. */
void binaries_trim(struct binaries *binaries);

/* Opens a regular file to read, by its path inside the directory `root` (-1 for ours), which links
 * cannot leave. Never blocks on a pipe or opens a device. Returns -1 with errno on failure. */
int open_regular_file(int root, const char *path, struct stat *status);

/* Takes the pages that were read out of our resident set, after a pass over much of the file. They
 * stay in the page cache, and every pointer stays good. */
void binary_release_pages(const struct binary *binary);
