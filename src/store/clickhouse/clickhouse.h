/* The remote store: ClickHouse, over its HTTP interface. docs/continuous.md describes the schema.
 *
 * 1. Every statement is one that 18.16 and current releases both accept.
 * 2. Any write may be repeated. A row of `samples` is keyed by its run, time and series; all of a
 *    run goes to one shard; and queries read with FINAL, which keeps one row of each key.
 * 3. A row's *span* is MINUTE if an agent sent it. One of HOUR or DAY is a *roll-up*: the sum of a
 *    run's rows for that time. Before a run writes to an hour or a day, it notes in `rollups` that
 *    the roll-up is pending. Until it notes that it is done, queries read the finer rows instead.
 * 4. A long series takes several rows. Where it is split never depends on the size of requests.
 * 5. Frames are written before the stacks that use them, and stacks before samples.
 */
#pragma once

#include "store/store.h"
#include "store/units.h"

struct clickhouse {
    struct store store;
    struct http *http;
    char *server; /* the URL without its path */
    char *database;
    enum store_access access;
    bool connected;
    uint64_t version;    /* of the schema, once connected */
    size_t insert_limit; /* in bytes; it shrinks when a request is refused as too large */
    void (*say)(const char *format, ...) G_GNUC_PRINTF(1, 2);

    /* What the server has been sent of this run and day. */
    uint64_t run;
    int64_t day, hour;
    GHashTable *sent_frames, *sent_stacks;
};

/* Checks the schema, having created it if the store is open for writing. Does nothing if that was
 * done since the last failure. */
bool clickhouse_connect(struct clickhouse *clickhouse, GError **error);

/* Raises the schema to this release's version, once connected. */
bool clickhouse_migrate(struct clickhouse *clickhouse, GError **error);

/* External tables sent with a statement, in RowBinary. Each is left out if NULL or empty. */
struct external {
    GString *wanted;  /* (key UInt64) */
    GString *pending; /* (mark UInt8, p_span UInt32, p_time UInt32, p_run UInt64) */
};

/* Runs a statement, and returns any rows in RowBinary. */
GString *clickhouse_run(struct clickhouse *clickhouse, struct external given, GError **error,
                        const char *format, ...) G_GNUC_PRINTF(4, 5);

/* One request, which returns once every shard has its rows. */
bool clickhouse_insert(struct clickhouse *clickhouse, const char *table, struct bytes rows,
                       GError **error);

/* An error can follow the status 200, even after some rows. So each SELECT starts with ROW_MARK,
 * which no message does, and its answer is read while clickhouse_next_row() finds that. */
#define ROW_MARK "toUInt8(0)"

static inline bool clickhouse_next_row(struct reader *answer)
{
    return answer->left && *answer->next == 0 && read_bytes(answer, 1).data;
}

/* Fails unless the answer has been read to its end, and no further. */
bool clickhouse_check_end(struct clickhouse *clickhouse, const struct reader *answer,
                          GError **error);

/* Checks the answer to a write, and frees it. NULL is a request that has set `error` already. */
bool clickhouse_check_written(struct clickhouse *clickhouse, GString *answer, GError **error);

/* The start of the next longer span around this time. A day is its own parent. */
static inline int64_t span_parent(int span, int64_t time)
{
    return time - time % (span == MINUTE ? HOUR : DAY);
}

/* Which rows of `samples` count everything in a window exactly once. */
struct cover {
    GString *condition;
    GString *pending; /* the table that it needs to be given */
};

/* Uses rows up to `longest_span`. `run` is the only one to cover, or 0 for all. */
bool clickhouse_cover(struct clickhouse *clickhouse, int64_t since, int64_t until, int longest_span,
                      uint64_t run, struct cover *cover, GError **error);
void cover_clear(struct cover *cover);
typedef struct cover Cover; /* for g_auto */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Cover, cover_clear)

/* The methods of its struct store. */
bool clickhouse_write(struct destination *destination, const GPtrArray *batches,
                      const struct names *names, GError **error);
bool clickhouse_sum(struct store *store, const struct selection *selection, const char *const *keys,
                    GArray *sums, GError **error);
bool clickhouse_total(struct store *store, const struct selection *selection, GArray *totals,
                      GError **error);
bool clickhouse_name(struct store *store, GHashTable *stacks, struct name_sink *sink,
                     GError **error);
