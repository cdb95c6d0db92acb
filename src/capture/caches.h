/* A switch for each cache in this folder, for tests and benchmarks that link the library
 * statically.
 *
 * A cache that is off is never filled, so set the switches before the first capture. The paths that
 * read a cache do not look at them. Three more caches are switched by unspool_options.layers_off.
 */
#pragma once

#include <stdbool.h>

#define CAPTURE_CACHES(X)                                                                         \
    X(KNOWN_STACKS, "known-stacks")       /* tables/known_stack.h */                              \
    X(REMEMBERED_IDS, "remembered-ids")   /* stack_id.c */                                        \
    X(CHECKED_RULES, "checked-rules")     /* tables/checked_rules.h */                            \
    X(FRAMING, "framing")                 /* tables/inferred_frames.h */                          \
    X(CALL_SITES, "call-sites")           /* tables/inferred_frames.h */                          \
    X(GENERATED_RULES, "generated-rules") /* self.c, for walk/generated.h */                      \
    X(JIT_RANGES, "jit-ranges")           /* generated/jit_memory.h */                            \
    X(MAP_QUERY, "map-query")             /* maps.c: no cache, but off is as before Linux 6.11 */ \
    X(LIBGCC, "libgcc")                   /* generated/self_registry.c */                         \
    X(MODULE_HINTS, "module-hints")       /* module_record.c */                                   \
    X(SAVES, "saves")                     /* saves.h */

enum cache {
#define ENUMERATE(id, name) CACHE_##id,
    CAPTURE_CACHES(ENUMERATE)
#undef ENUMERATE
};

/* A bit for each. */
extern __attribute__((visibility("hidden"))) unsigned usp_caches_off;

static inline bool cache_is_on(enum cache cache)
{
    return !(usp_caches_off >> cache & 1);
}
