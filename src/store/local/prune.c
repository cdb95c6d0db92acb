/* Keeps the local store within its age and size.
 *
 * Deleting a batch is cheap. Garbage-collecting stacks and frames, a *sweep*, reads the whole file,
 * so it is done once a day, or when the file has outgrown its limit.
 */
#include "store/local/local.h"

#include <inttypes.h>

#include "store/local/database.h"
#include "store/local/id_set.h"
#include "store/units.h"

static void delete_unmarked(struct database *database, const GArray *marks, const char *list_sql,
                            const char *delete_sql)
{
    sqlite3_stmt *rows = database_query(database, list_sql, "");
    while (database_next(database, rows)) {
        uint64_t id = sqlite3_column_int64(rows, 0);
        if (!id_set_has(marks, id))
            database_run(database, delete_sql, "i", id);
    }
}

static void sweep(struct database *database, int64_t now)
{
    g_autoptr(GArray) stacks = id_set_new();
    sqlite3_stmt *rows = database_query(database, "SELECT counts FROM samples", "");
    while (database_next(database, rows)) {
        struct reader counts = reader_over(column_bytes(rows, 0));
        for (struct stack_count entry = {0}; local_next_count(&counts, &entry);)
            id_set_add(stacks, entry.stack);
    }
    delete_unmarked(database, stacks, "SELECT id FROM stacks ORDER BY id",
                    "DELETE FROM stacks WHERE id = ?");

    g_autoptr(GArray) frames = id_set_new();
    rows = database_query(database, "SELECT frames FROM stacks", "");
    while (database_next(database, rows))
        for (struct reader ids = reader_over(column_bytes(rows, 0)); ids.left;)
            id_set_add(frames, read_uleb128(&ids));
    delete_unmarked(database, frames, "SELECT id FROM frames ORDER BY id",
                    "DELETE FROM frames WHERE id = ?");

    database_script(database, "DELETE FROM series WHERE id NOT IN (SELECT series FROM samples)");
    database_run(database, "UPDATE sweeps SET count = count + 1, time = ?", "i", now);
}

static uint64_t page_size(struct database *database)
{
    return database_run(database, "PRAGMA page_size", "");
}

static uint64_t file_bytes(struct database *database)
{
    return database_run(database, "PRAGMA page_count", "") * page_size(database);
}

static uint64_t used_bytes(struct database *database)
{
    return file_bytes(database) -
           database_run(database, "PRAGMA freelist_count", "") * page_size(database);
}

static uint64_t count_batches(struct database *database)
{
    return database_run(database, "SELECT count(*) FROM batches", "");
}

/* Deletes up to `limit` of the batches before a time, in order of arrival. Each has a statement of
 * its own, since SQLite keeps a statement's journal in memory. */
static void delete_oldest(struct database *database, int64_t before, int64_t limit)
{
    sqlite3_stmt *rows =
        database_query(database,
                       "SELECT id FROM batches WHERE time < ?"
                       " AND id < (SELECT max(id) FROM batches) ORDER BY +id LIMIT ?",
                       "ii", before, limit);
    while (database_next(database, rows))
        database_run(database, "DELETE FROM batches WHERE id = ?", "i",
                     (int64_t)sqlite3_column_int64(rows, 0));
}

/* Aims a tenth below the limit, and settles for half of that, so that sweeps stay rare. */
static void shrink(struct database *database, uint64_t limit, int64_t now)
{
    uint64_t goal = limit - limit / 10, enough = limit - limit / 20, used, batches;
    sweep(database, now);
    while ((used = used_bytes(database)) > enough && (batches = count_batches(database)) > 1) {
        int64_t excess = (int64_t)((double)batches * (double)(used - goal) / (double)used);
        delete_oldest(database, INT64_MAX, MAX(excess, 1));
        sweep(database, now);
    }
}

/* Free pages are reused, so vacuum only while the file is over its limit or half empty. */
static void release_pages(struct database *database, uint64_t limit)
{
    uint64_t size = file_bytes(database), used = used_bytes(database), page = page_size(database);
    uint64_t goal = MIN(limit, 2 * used);
    if (size <= goal || !page)
        return;
    g_autofree char *sql =
        g_strdup_printf("PRAGMA incremental_vacuum(%" PRIu64 ")", (size - goal) / page + 1);
    database_script(database, sql);
}

/* Releases up to 0.1.0 did not record their limits, and all that shows of them is what they left.
 */
static struct retention first_retention(struct database *database, struct retention defaults,
                                        int64_t now)
{
    int64_t oldest = database_run(database, "SELECT min(time) FROM batches", "");
    uint64_t used = used_bytes(database);
    return (struct retention){oldest && oldest < now - defaults.seconds - DAY ? LATEST_TIME
                                                                              : defaults.seconds,
                              used > defaults.bytes ? 2 * used : defaults.bytes};
}

bool local_retention(struct local *local, struct retention asked, struct retention defaults,
                     int64_t now, struct retention *kept, GError **error)
{
    struct database *database = local->database;
    database_begin(database, true);
    database_script(database,
                    "CREATE TABLE IF NOT EXISTS retention (seconds INTEGER, bytes INTEGER)");
    struct retention stored = {database_run(database, "SELECT seconds FROM retention", ""),
                               database_run(database, "SELECT bytes FROM retention", "")};
    struct retention wanted =
        stored.seconds > 0 && stored.bytes ? stored : first_retention(database, defaults, now);
    wanted.seconds = asked.seconds ? asked.seconds : wanted.seconds;
    wanted.bytes = asked.bytes ? asked.bytes : wanted.bytes;
    if (wanted.seconds != stored.seconds || wanted.bytes != stored.bytes)
        database_run(database, "REPLACE INTO retention (rowid, seconds, bytes) VALUES (1, ?, ?)",
                     "ii", wanted.seconds, wanted.bytes);
    bool ok = database_end(database, error);
    if (ok)
        *kept = wanted;
    return ok;
}

bool local_prune(struct local *local, struct retention retention, int64_t now,
                 struct local_usage *usage, GError **error)
{
    struct database *database = local->database;
    database_begin(database, true);
    uint64_t before = count_batches(database);
    delete_oldest(database, now - retention.seconds, INT64_MAX);
    uint64_t young = count_batches(database);
    if (used_bytes(database) > retention.bytes)
        shrink(database, retention.bytes, now);
    else if (ABS(now - database_run(database, "SELECT time FROM sweeps", "")) >= DAY)
        sweep(database, now);
    release_pages(database, retention.bytes);

    struct local_usage after = {file_bytes(database), count_batches(database), 0, false};
    after.pruned = before - after.batches;
    after.was_full = after.batches < young;
    bool ok = database_end(database, error);
    database_checkpoint(database);
    if (ok)
        *usage = after;
    return ok;
}
