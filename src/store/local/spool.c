/* Takes batches back out of a local store, to send them to a server. */
#include "store/local/local.h"

#include "store/local/database.h"

/* The counts bound the memory that a request takes. The batches bound the days that it touches,
 * since a server takes rows for at most 100 partitions at once. */
enum { COUNTS_PER_REQUEST = 20000, BATCHES_PER_REQUEST = 60 };

/* Fills a struct names, and notes each stack's key. */
struct key_finder {
    struct name_sink sink;
    struct names *names;
    GHashTable *keys; /* by row id */
};

static uint32_t take_frame(struct name_sink *sink, const struct stored_frame *frame)
{
    return names_add_frame(((struct key_finder *)sink)->names, frame);
}

static void take_stack(struct name_sink *sink, uint64_t id, const struct stored_stack *stack)
{
    struct key_finder *finder = (struct key_finder *)sink;
    names_add_stack(finder->names, stack);
    g_hash_table_insert(finder->keys, KEY(id), KEY(stack->key));
}

/* Leaves row ids in place of keys, and adds them to `ids`. Returns how many counts it read. */
static size_t read_series(struct database *database, int64_t batch_id, struct batch *batch,
                          GHashTable *ids)
{
    size_t read = 0;
    sqlite3_stmt *rows = database_query(database,
                                        "SELECT labels, total, seconds, lost, counts FROM samples"
                                        " JOIN series ON id = series WHERE batch = ?",
                                        "i", batch_id);
    while (database_next(database, rows)) {
        struct series *series = batch_add_series(batch, column_bytes(rows, 0));
        series->total = sqlite3_column_int64(rows, 1);
        series->seconds = sqlite3_column_int64(rows, 2);
        series->lost = sqlite3_column_int64(rows, 3);
        struct reader counts = reader_over(column_bytes(rows, 4));
        for (struct stack_count entry = {0}; local_next_count(&counts, &entry); read++) {
            g_array_append_val(series->counts, entry);
            g_hash_table_add(ids, KEY(entry.stack));
        }
    }
    return read;
}

static void replace_ids(struct batch *batch, GHashTable *keys)
{
    for (size_t i = 0; i < batch->series->len; i++) {
        GArray *counts = ((struct series *)batch->series->pdata[i])->counts;
        for (size_t j = 0; j < counts->len; j++) {
            uint64_t *stack = &g_array_index(counts, struct stack_count, j).stack;
            *stack = GPOINTER_TO_SIZE(g_hash_table_lookup(keys, KEY(*stack)));
        }
    }
}

bool local_read_oldest(struct local *local, bool only_one, GPtrArray *batches, struct names *names,
                       GError **error)
{
    struct database *database = local->database;
    g_autoptr(GHashTable) ids = g_hash_table_new(NULL, NULL), keys = g_hash_table_new(NULL, NULL);
    database_begin(database, false);
    sqlite3_stmt *row = database_query(
        database, "SELECT run, time, end, next, period_ns, id FROM batches ORDER BY id LIMIT ?",
        "i", (int64_t)(only_one ? 1 : BATCHES_PER_REQUEST));
    for (size_t counts = 0; counts < COUNTS_PER_REQUEST && database_next(database, row);) {
        struct batch *batch = batch_new(
            (struct batch_header){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                  sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                                  sqlite3_column_int64(row, 4)});
        g_ptr_array_add(batches, batch);
        counts += read_series(database, sqlite3_column_int64(row, 5), batch, ids);
    }
    struct key_finder finder = {{take_frame, take_stack}, names, keys};
    local_name(&local->store, ids, &finder.sink, NULL);
    for (size_t i = 0; i < batches->len; i++)
        replace_ids(batches->pdata[i], keys);
    return database_end(database, error);
}

bool local_remove(struct local *local, const GPtrArray *batches, GError **error)
{
    database_begin(local->database, true);
    for (size_t i = 0; i < batches->len; i++) {
        const struct batch *batch = batches->pdata[i];
        database_run(local->database, "DELETE FROM batches WHERE time = ? AND run = ?", "ii",
                     batch->header.time, batch->header.run);
    }
    return database_end(local->database, error);
}
