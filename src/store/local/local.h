/* The local store: one SQLite file. It is also the spool for a remote one.
 *
 * 1. Each change is one transaction, so a crash or a full disk leaves all of it or none.
 * 2. Several processes may use a file at once. A reader sees a snapshot from when it opened the
 *    file, and blocks no writer.
 * 3. The ids that it gives stacks are their row ids.
 */
#pragma once

#include "store/store.h"

struct local {
    struct store store;
    struct database *database;
    /* Row ids by key, good for as long as the file's count of sweeps is `sweeps`. */
    GHashTable *frame_ids, *stack_ids;
    int64_t sweeps;
};

struct local *local_open(const char *path, enum store_access access, GError **error);

/* Raises the file's schema to this release's version, inside a transaction. */
void local_mark_current(struct database *database);

struct retention {
    int64_t seconds; /* LATEST_TIME for no limit */
    uint64_t bytes;
};

/* Retention belongs to the file, so that all its agents prune alike. This reads it into `kept`,
 * having changed each part of it that is not 0 in `asked`. A file that has none yet takes
 * `defaults`, widened where it holds more than they would have left in it. */
bool local_retention(struct local *local, struct retention asked, struct retention defaults,
                     int64_t now, struct retention *kept, GError **error);

struct local_usage {
    uint64_t bytes, batches;
    uint64_t pruned; /* batches, by this call */
    bool was_full;   /* some went for the sake of size, before their time */
};

/* Deletes the batches that are too old, then the oldest while the file is too large. It always
 * keeps the newest. Then it checkpoints the WAL, so that the file alone is the store. */
bool local_prune(struct local *local, struct retention retention, int64_t now,
                 struct local_usage *usage, GError **error);

/* Appends the batches that came first, as many as suit one request to a server, and adds their
 * stacks to `names`. */
bool local_read_oldest(struct local *local, bool only_one, GPtrArray *batches, struct names *names,
                       GError **error);

bool local_remove(struct local *local, const GPtrArray *batches, GError **error);

/* The methods of its struct store. */
bool local_write(struct destination *destination, const GPtrArray *batches,
                 const struct names *names, GError **error);
bool local_sum(struct store *store, const struct selection *selection, const char *const *keys,
               GArray *sums, GError **error);
bool local_total(struct store *store, const struct selection *selection, GArray *totals,
                 GError **error);
bool local_name(struct store *store, GHashTable *stacks, struct name_sink *sink, GError **error);

/* Steps through the `counts` column: pairs of varints, a stack's row id less the one before it, and
 * a count. Start with `entry` zeroed. */
static inline bool local_next_count(struct reader *counts, struct stack_count *entry)
{
    /* Nearly every pair is two bytes. */
    const uint8_t *pair = counts->next;
    if (counts->left >= 2 && (pair[0] | pair[1]) < 0x80) {
        *entry = (struct stack_count){entry->stack + pair[0], pair[1]};
        *counts = (struct reader){pair + 2, counts->left - 2, false};
        return true;
    }
    entry->stack += read_uleb128(counts);
    entry->count = read_uleb128(counts);
    return !counts->failed;
}
