/* Debug files from the servers in DEBUGINFOD_URLS.
 *
 * 1. A request that has had no byte for 3 seconds, or for DEBUGINFOD_TIMEOUT, is given up.
 * 2. Servers that never began to answer are then left alone for 10 minutes, by later runs too,
 *    unless DEBUGINFOD_TIMEOUT is set.
 */
#pragma once

#include <stdatomic.h>

#include "image/bytes.h"

/* Lets another thread follow downloads, and end them. */
struct download_watch {
    _Atomic uint64_t bytes;
    atomic_bool cancelled; /* set by the watcher; it takes effect within a second */
    atomic_bool fetched;   /* a file has arrived */
    atomic_bool gave_up;   /* a server was silent, now or lately */
};

bool usp_debuginfod_has_servers(void);

/* Both return the path of a debug file, to free, or NULL. The first asks no server. */
char *usp_debuginfod_downloaded(struct bytes id);
char *usp_debuginfod_fetch(struct bytes id, struct download_watch *watch);
