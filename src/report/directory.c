/* Lists a directory by getdents64. */
#include "report/directory.h"

#include <dirent.h>
#include <fcntl.h>

#include "capture/syscall.h"

bool usp_directory_open(struct directory *directory, const char *path)
{
    directory->used = directory->size = 0;
    directory->fd =
        QUIET_SYSCALL(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return directory->fd >= 0;
}

void usp_directory_close(struct directory *directory)
{
    QUIET_SYSCALL(SYS_close, directory->fd);
}

const char *usp_directory_next(struct directory *directory)
{
    if (directory->used >= directory->size) {
        directory->used = 0;
        directory->size = QUIET_SYSCALL(SYS_getdents64, directory->fd, (long)directory->entries,
                                        sizeof directory->entries);
        if (directory->size <= 0)
            return NULL;
    }
    const struct dirent *entry = (const struct dirent *)(directory->entries + directory->used);
    directory->used += entry->d_reclen; /* NOLINT(clang-analyzer-core.*): the kernel filled it */
    return entry->d_name;
}
