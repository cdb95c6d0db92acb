/* A batch: what one agent sampled in one interval, usually a minute.
 *
 * 1. A *run* is a random number that stands for one agent while its clock goes forwards. A run and
 *    a time identify a batch, and a store that is given the same one twice counts it once.
 * 2. A run's batches reach a store in order, and each says when the next one starts. So the store
 *    can tell that it has all that a run will ever send for an hour or a day.
 * 3. A *series* is the samples that share their labels. Every batch has one *host series*, with no
 *    stacks and only the labels that all have. It says what was lost, and that the agent was there.
 *    Measures other than CPU time each have their own series, and host series: see measures.h.
 */
#pragma once

#include "image/bytes.h"
#include "store/measures.h"
#include "store/names.h"

/* Times are seconds since the Unix epoch. */
struct batch_header {
    uint64_t run;
    int64_t time, end;
    int64_t next; /* the time of the run's next batch; 0 if this is its last */
    uint64_t period_ns;
};

struct stack_count {
    uint64_t stack; /* key */
    uint64_t count;
};

/* Orders them by stack, for qsort. */
int stack_count_compare(const void *left, const void *right);

struct series {
    GString *labels; /* each "key=value" and a NUL, sorted */
    GArray *counts;  /* struct stack_count, each stack once */
    uint64_t total;  /* of the counts */
    /* Zero but in the host series. */
    uint64_t seconds, lost;
};

struct batch {
    struct batch_header header;
    GPtrArray *series;
};

struct batch *batch_new(struct batch_header header);
void batch_free(struct batch *batch);
typedef struct batch Batch; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_free)

/* An empty array that owns the batches put in it. */
GPtrArray *batches_new(void);

/* Adds an empty series, which the batch owns. */
struct series *batch_add_series(struct batch *batch, struct bytes labels);

/* `host_labels` are "key=value", each key once. The profile's stacks are added to `names`. */
struct batch *batch_from_profile(struct batch_header header, const struct profile *profile,
                                 char *const *host_labels, struct names *names);

/* Whether any of them needs schema version 2. */
bool batches_have_measures(const GPtrArray *batches);

/* Whether the agent gives this label to each process, rather than to the host. */
bool label_is_per_process(const char *key);

/* Steps through a series' labels. Start with `label` NULL; returns NULL at the end. */
const char *labels_next(struct bytes labels, const char *label);

/* The value in "key=value" if that is its key, or else NULL. */
const char *label_value(const char *label, const char *key);

/* The value of `key` among a series' labels, or "". */
const char *labels_value(struct bytes labels, const char *key);
