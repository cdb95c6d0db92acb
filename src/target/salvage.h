/* A binary rebuilt from a live process's memory, for when its file can't be opened: a library that
 * has been upgraded since, say. It has unwind information, exported names and a build id. */
#pragma once

#include "target/binary.h"

/* NULL if the process has gone, may not be read, or the image would be larger than `most_bytes`. */
struct binary *binary_salvage(pid_t tid, const struct mapped_file *file, size_t most_bytes);
