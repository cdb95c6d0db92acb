/* The switches. See caches.h. */
#include "capture/caches.h"

unsigned usp_caches_off;
