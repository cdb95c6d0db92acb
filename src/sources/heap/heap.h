/* The source behind --heap: it preloads the hooks of src/heap, and reads the tables that they
 * share.
 *
 * The processes have summed their allocations already, so nothing here goes through the recorder.
 */
#pragma once

#include "sources/sampler.h"

/* A heap profile's measures, in order. */
enum heap_measure {
    HEAP_ALLOC_OBJECTS,
    HEAP_ALLOC_SPACE,
    HEAP_INUSE_OBJECTS,
    HEAP_INUSE_SPACE,
    HEAP_PEAK_SPACE,
    HEAP_TEMPORARY_OBJECTS,
    HEAP_MEASURES,
};

void heap_measures(uint64_t sample_bytes, struct profile_measure measures[static HEAP_MEASURES]);

/* The outermost frame of the stacks that called mmap. */
#define HEAP_MAPPED_FRAME "[mmap]"

/* Sets our environment, so call it before the command is forked. */
struct heap *heap_open(const struct session_options *options, GError **error);
void heap_free(struct heap *heap);

/* The heap outlives its sampler, and is outlived by the setup. */
struct sampler *heap_start(struct heap *heap, const struct sampler_setup *setup);

/* The sums since the start or, if the options say `by_interval`, since the last call. */
struct profile *heap_take(struct heap *heap, uint64_t time_ns);

/* A warning if the hooks will miss the command's allocations, for the caller to free; else NULL. */
char *heap_warning(const char *command);
