/* Finds a binary's thread-local variables as __tls_get_addr() does, in glibc on x86-64. */
#pragma once

#include "runtimes/walker.h"

/* `module_slot` is where the loader wrote the library's module id, or 0 for the program itself.
 * Returns 0, or another address that can't be read, if the thread has no such block yet. */
RUNTIME_INLINE uint64_t thread_local_block(struct runtime_walker *walker, uint64_t module_slot)
{
    enum { THREAD_DTV = 8, DTV_ENTRY_SIZE = 16, PROGRAM_MODULE = 1 };
    uint64_t module = module_slot ? runtime_word(walker, module_slot) : PROGRAM_MODULE;
    uint64_t dtv = runtime_word(walker, walker->thread_pointer + THREAD_DTV);
    return module && dtv ? runtime_word(walker, dtv + DTV_ENTRY_SIZE * module) : 0;
}
