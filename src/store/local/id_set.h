/* A set of row ids. They are dense and start at 1, so it has a bit for each. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

static inline GArray *id_set_new(void)
{
    return g_array_new(false, true, sizeof(uint64_t));
}

/* Only a corrupt file has an id past 32 bits, and that is left out. */
static inline void id_set_add(GArray *set, uint64_t id)
{
    if (id > UINT32_MAX)
        return;
    if (id / 64 >= set->len)
        g_array_set_size(set, id / 64 + 1);
    g_array_index(set, uint64_t, id / 64) |= UINT64_C(1) << id % 64;
}

static inline bool id_set_has(const GArray *set, uint64_t id)
{
    return id / 64 < set->len && g_array_index(set, uint64_t, id / 64) >> id % 64 & 1;
}

/* The least that is above `id`, or 0. */
static inline uint64_t id_set_next(const GArray *set, uint64_t id)
{
    for (id++; id / 64 < set->len; id += 64 - id % 64) {
        uint64_t rest = g_array_index(set, uint64_t, id / 64) >> id % 64;
        if (rest)
            return id + __builtin_ctzll(rest);
    }
    return 0;
}
