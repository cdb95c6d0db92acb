/* Lists a directory without the heap. Async-signal-safe. */
#pragma once

#include <stdbool.h>

struct directory {
    int fd;
    long used, size;
    _Alignas(8) char entries[512];
};

bool usp_directory_open(struct directory *directory, const char *path);
void usp_directory_close(struct directory *directory);

/* The next name, good until the next call, or NULL at the end. */
const char *usp_directory_next(struct directory *directory);
