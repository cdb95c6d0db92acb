/* Reads arbitrary bytes as a core, plain or zstd, and walks its threads. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/fuzz.h"
#include "target/threads/snapshot.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("core", 0);
    if (write(fd, data, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) snapshot = snapshot_open_core(path, NULL, &error);
    bool has_threads = snapshot && snapshot_take(snapshot, &error);
    if (has_threads == (error != NULL))
        abort();
    close(fd);
    return 0;
}
