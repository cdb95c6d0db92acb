/* A store: a destination that also answers queries. It is local (SQLite) or ClickHouse.
 *
 * 1. Given the same batches, all stores give the same answers, though in any order.
 * 2. A batch belongs to a window as a whole, if it starts there.
 * 3. A batch that is written twice counts once.
 */
#pragma once

#include "store/destination.h"

/* A label that a series lacks has the value "". */
struct matcher {
    const char *key, *value;
    bool negated;
};

struct selection {
    int64_t since, until; /* since <= a batch's time < until */
    /* A series must match all that are negated, and for each key one of those that are not. */
    const struct matcher *matchers;
    size_t matcher_count;
    GHashTable *stacks; /* for sum(): if not NULL, the set of the only stack ids to count */
};

/* Between the values that make up a group. UTF-8 has no such byte. */
#define GROUP_SEPARATOR "\xff"

struct stack_sum {
    const char *group;      /* a value for each key; from g_intern_string() */
    uint64_t stack;         /* an id that means something only to the store that gave it */
    uint64_t count, weight; /* a store gives the weight of CPU time, in nanoseconds */
};

struct label_total {
    const char *label; /* "key=value", or "" for the whole selection; from g_intern_string() */
    uint64_t count, weight;
    uint64_t seconds, lost; /* of the host series */
    int64_t first, last;    /* the start of the first batch, and the end of the last */
};

/* Takes stacks as a store reads them, so that they are copied only to where they are wanted. */
struct name_sink {
    /* Returns the number that stacks are to call the frame by. */
    uint32_t (*frame)(struct name_sink *sink, const struct stored_frame *frame);
    void (*stack)(struct name_sink *sink, uint64_t id, const struct stored_stack *stack);
};

struct store {
    struct destination destination;
    /* Appends struct stack_sums, grouped by the values of the labels `keys`, which end with NULL.
     * A group and stack may come more than once. */
    bool (*sum)(struct store *store, const struct selection *selection, const char *const *keys,
                GArray *sums, GError **error);
    /* Appends a struct label_total for each label, and for "", unless nothing is selected. */
    bool (*total)(struct store *store, const struct selection *selection, GArray *totals,
                  GError **error);
    /* Gives the sink those that it has of a set of stacks, by the ids that sum() gave. */
    bool (*name)(struct store *store, GHashTable *stacks, struct name_sink *sink, GError **error);
};

/* Opens a store to query. */
struct store *store_open(const struct destination_options *options, GError **error);
void store_close(struct store *store);
typedef struct store Store; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_close)

bool selection_matches(const struct selection *selection, struct bytes labels);

/* A total starts as all zeros. */
void label_total_add(struct label_total *total, const struct label_total *part);

/* Adds `part` to the label's total, which it finds through `indexes`: at first an empty table. */
void label_totals_add(GArray *totals, GHashTable *indexes, const char *label,
                      struct label_total part);
