/* Adds batches to the local store. Each frame, stack and set of labels is written once, and then
 * known by its row id, which packs far smaller than its key. */
#include "store/local/local.h"

#include "store/local/database.h"
#include "store/wire.h"

static int64_t frame_id(struct local *local, const struct stored_frame *frame)
{
    uint64_t key = frame->key;
    struct database *database = local->database;
    int64_t id = GPOINTER_TO_SIZE(g_hash_table_lookup(local->frame_ids, KEY(key)));
    if (id)
        return id;
    id = database_run(database, "SELECT id FROM frames WHERE key = ?", "i", key);
    if (!id) {
        database_run(database, "INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?, ?)", "itttii", key,
                     frame->function, frame->file, frame->module, (int64_t)frame->kind,
                     (int64_t)frame->inlined);
        id = database_last_id(database);
    }
    g_hash_table_insert(local->frame_ids, KEY(key), KEY(id));
    return id;
}

static int64_t stack_id(struct local *local, const struct names *names, uint64_t key)
{
    struct database *database = local->database;
    int64_t id = GPOINTER_TO_SIZE(g_hash_table_lookup(local->stack_ids, KEY(key)));
    if (id)
        return id;
    id = database_run(database, "SELECT id FROM stacks WHERE key = ?", "i", key);
    if (!id) {
        const struct stored_stack *stack = names_stack(names, key);
        g_autoptr(GString) frames = g_string_new(NULL);
        for (size_t i = 0; i < stack->depth; i++)
            put_uleb128(frames, frame_id(local, names_frame(names, stack->frames[i])));
        database_run(database, "INSERT INTO stacks VALUES (NULL, ?, ?, ?, ?)", "ittb", key,
                     stack->process, stack->cut_reason, bytes_of(frames));
        id = database_last_id(database);
    }
    g_hash_table_insert(local->stack_ids, KEY(key), KEY(id));
    return id;
}

static int64_t series_id(struct database *database, struct bytes labels)
{
    int64_t id = database_run(database, "SELECT id FROM series WHERE labels = ?", "b", labels);
    if (id)
        return id;
    database_run(database, "INSERT INTO series VALUES (NULL, ?)", "b", labels);
    return database_last_id(database);
}

static void write_series(struct local *local, int64_t batch_id, const struct series *series,
                         const struct names *names)
{
    g_autoptr(GArray) by_id = g_array_copy(series->counts);
    struct stack_count *entries = (struct stack_count *)by_id->data;
    for (size_t i = 0; i < by_id->len; i++)
        entries[i].stack = stack_id(local, names, entries[i].stack);
    g_array_sort(by_id, stack_count_compare);

    g_autoptr(GString) counts = g_string_new(NULL);
    for (size_t i = 0; i < by_id->len; i++) {
        put_uleb128(counts, entries[i].stack - (i ? entries[i - 1].stack : 0));
        put_uleb128(counts, entries[i].count);
    }
    int64_t id = series_id(local->database, bytes_of(series->labels));
    database_run(local->database, "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?)", "iiiiib",
                 batch_id, id, series->total, series->seconds, series->lost, bytes_of(counts));
}

static void write_batch(struct local *local, const struct batch *batch, const struct names *names)
{
    struct database *database = local->database;
    const struct batch_header *header = &batch->header;
    database_run(database, "INSERT OR IGNORE INTO batches VALUES (NULL, ?, ?, ?, ?, ?)", "iiiii",
                 header->time, header->run, header->end, header->next, header->period_ns);
    if (!database_changes(database))
        return;
    int64_t batch_id = database_last_id(database);
    for (size_t i = 0; i < batch->series->len; i++)
        write_series(local, batch_id, batch->series->pdata[i], names);
}

static void forget_ids(struct local *local)
{
    g_hash_table_remove_all(local->frame_ids);
    g_hash_table_remove_all(local->stack_ids);
}

bool local_write(struct destination *destination, const GPtrArray *batches,
                 const struct names *names, GError **error)
{
    struct local *local = (struct local *)destination;
    struct database *database = local->database;
    database_begin(database, true);
    int64_t sweeps = database_run(database, "SELECT count FROM sweeps", "");
    if (sweeps != local->sweeps || g_hash_table_size(local->stack_ids) > KNOWN_KEYS_LIMIT)
        forget_ids(local);
    local->sweeps = sweeps;
    /* Until then, agents of an older release can share the file. */
    if (batches_have_measures(batches))
        local_mark_current(database);

    for (size_t i = 0; i < batches->len; i++)
        write_batch(local, batches->pdata[i], names);
    if (database_end(database, error))
        return true;
    forget_ids(local);
    return false;
}
