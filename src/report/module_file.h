/* The file behind one of this process's modules. All is async-signal-safe.
 *
 * The loader's path may be relative to a folder that the program has left, or name a descriptor, or
 * lead to a newer file, and the program has none. The kernel knows what is mapped, so it is asked
 * in all of those cases. No path is made up.
 */
#pragma once

#include "capture/maps.h"
#include "capture/module_record.h"

struct module_file {
    int fd;             /* or -1, and then there are no bytes */
    struct bytes bytes; /* all of the file */
    struct elf elf;     /* what was loaded from it */
};

/* Both store the best path that is known, even if they fail. They find a file that is deleted, or
 * a memfd, if the process can still reach it, and take only the build that is loaded. */
bool usp_open_module_file(const struct module *loaded, struct module_file *file,
                          char path[PATH_MAX]);

/* For code that the loader does not know, such as a library that was mapped from within an archive.
 * Also stores the load bias. */
bool usp_open_file_at(uint64_t pc, struct module_file *file, char path[PATH_MAX], uint64_t *bias);

/* Accepts one that failed to open. */
void usp_close_module_file(struct module_file *file);

/* A path that means the module's file to another process too, if there is one. */
void usp_module_path(const struct module_record *module, char path[PATH_MAX]);

/* Stores `path` as seen from the current directory. False, with errno, if that does not fit. */
bool usp_absolute_path(const char *path, char absolute[PATH_MAX]);
