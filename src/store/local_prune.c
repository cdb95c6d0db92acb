/* Keeps the embedded store within its age and size.
 *
 * Deleting a batch is cheap. Finding the stacks and frames that nothing uses any more, a *sweep*,
 * reads the whole file, so it is done once a day, or when the file has outgrown its limit.
 */
#include "store/local.h"

#include "store/database.h"
#include "store/units.h"

/* A set of row ids. They are dense, so a bit each is the smallest form. */
static void mark(GArray *marks, uint64_t id)
{
    if (id > UINT32_MAX)
        return;
    if (id / 8 >= marks->len)
        g_array_set_size(marks, id / 8 + 1);
    g_array_index(marks, uint8_t, id / 8) |= 1 << id % 8;
}

static void delete_unmarked(struct database *database, const GArray *marks, const char *list_sql,
                            const char *delete_sql)
{
    sqlite3_stmt *rows = database_query(database, list_sql, "");
    while (database_next(database, rows)) {
        uint64_t id = sqlite3_column_int64(rows, 0);
        if (id / 8 >= marks->len || !(g_array_index(marks, uint8_t, id / 8) & 1 << id % 8))
            database_run(database, delete_sql, "i", id);
    }
}

static void sweep(struct database *database, int64_t now)
{
    g_autoptr(GArray) stacks = g_array_new(false, true, 1);
    sqlite3_stmt *rows = database_query(database, "SELECT counts FROM samples", "");
    while (database_next(database, rows)) {
        struct reader counts = reader_over(column_bytes(rows, 0));
        for (struct stack_count entry = {0}; local_next_count(&counts, &entry);)
            mark(stacks, entry.stack);
    }
    delete_unmarked(database, stacks, "SELECT id FROM stacks ORDER BY id",
                    "DELETE FROM stacks WHERE id = ?");

    g_autoptr(GArray) frames = g_array_new(false, true, 1);
    rows = database_query(database, "SELECT frames FROM stacks", "");
    while (database_next(database, rows))
        for (struct reader ids = reader_over(column_bytes(rows, 0)); ids.left;)
            mark(frames, read_uleb128(&ids));
    delete_unmarked(database, frames, "SELECT id FROM frames ORDER BY id",
                    "DELETE FROM frames WHERE id = ?");

    database_script(database, "DELETE FROM series WHERE id NOT IN (SELECT series FROM samples)");
    database_run(database, "UPDATE sweeps SET count = count + 1, time = ?", "i", now);
}

static uint64_t bytes_in(struct database *database, const char *pages_sql)
{
    return database_run(database, pages_sql, "") * database_run(database, "PRAGMA page_size", "");
}

static uint64_t file_bytes(struct database *database)
{
    return bytes_in(database, "PRAGMA page_count");
}

static uint64_t used_bytes(struct database *database)
{
    return file_bytes(database) - bytes_in(database, "PRAGMA freelist_count");
}

static uint64_t count_batches(struct database *database)
{
    return database_run(database, "SELECT count(*) FROM batches", "");
}

/* Frees a tenth more than it must, so that sweeps stay rare. */
static void shrink(struct database *database, uint64_t limit, int64_t now)
{
    uint64_t goal = limit - limit / 10, used, batches;
    sweep(database, now);
    while ((used = used_bytes(database)) > goal && (batches = count_batches(database)) > 1) {
        int64_t excess = (int64_t)((double)batches * (double)(used - goal) / (double)used);
        database_run(database,
                     "DELETE FROM batches WHERE id IN (SELECT id FROM batches ORDER BY id LIMIT ?)",
                     "i", (int64_t)CLAMP(excess, 1, (int64_t)batches - 1));
        sweep(database, now);
    }
}

bool local_prune(struct local *local, struct retention retention, int64_t now,
                 struct local_usage *usage, GError **error)
{
    struct database *database = local->database;
    database_begin(database, true);
    uint64_t before = count_batches(database);
    database_run(database,
                 "DELETE FROM batches WHERE time < ? AND id < (SELECT max(id) FROM batches)", "i",
                 now - retention.seconds);
    if (used_bytes(database) > retention.bytes)
        shrink(database, retention.bytes, now);
    else if (ABS(now - database_run(database, "SELECT time FROM sweeps", "")) >= DAY)
        sweep(database, now);
    /* Free pages are used again, so moving others into them pays only if there are too many. */
    if (file_bytes(database) > MIN(retention.bytes, 2 * used_bytes(database)))
        database_script(database, "PRAGMA incremental_vacuum");

    struct local_usage after = {file_bytes(database), count_batches(database), 0};
    after.pruned = before - after.batches;
    if (!database_end(database, error))
        return false;
    *usage = after;
    return true;
}
