/* What belongs to a language's own library, and so is not where a program waits. These are glob
 * patterns, since a saved profile has only names to go by. */
#pragma once

#define RUNTIME_LIBRARY_FUNCTIONS \
    "runtime.*", "sync.*", "syscall.*", "internal/*", "time.Sleep", "java.*", "jdk.*", "sun.nio.*"

#define RUNTIME_LIBRARY_FILES "*/lib/python3*", "<frozen *", "node:*", "*/lib/ruby/*"
