/* Answers queries from the embedded store. */
#include "store/local.h"

#include "store/database.h"

#define IN_WINDOW " FROM batches JOIN samples ON batch = batches.id WHERE time >= ?1 AND time < ?2"

/* Sums by a stack's row id. Ids are dense where they are in use, but retention leaves wide gaps. */
enum { TALLY_PAGE_SIZE = 1024 };

struct tally_cell {
    uint64_t count, cpu_ns;
};

struct tally {
    GPtrArray *pages; /* of cells */
    GArray *used;     /* uint64_t ids */
};

static struct tally_cell *tally_cell(struct tally *tally, uint64_t id)
{
    size_t page = id / TALLY_PAGE_SIZE;
    if (page >= tally->pages->len)
        g_ptr_array_set_size(tally->pages, (int)page + 1);
    if (!tally->pages->pdata[page])
        tally->pages->pdata[page] = g_new0(struct tally_cell, TALLY_PAGE_SIZE);
    return (struct tally_cell *)tally->pages->pdata[page] + id % TALLY_PAGE_SIZE;
}

/* False if the counts are malformed. */
static bool tally_add(struct tally *tally, struct bytes packed, uint64_t period_ns)
{
    struct reader counts = reader_over(packed);
    for (struct stack_count entry = {0}; counts.left;) {
        if (!local_next_count(&counts, &entry) || entry.stack > UINT32_MAX)
            return false;
        struct tally_cell *cell = tally_cell(tally, entry.stack);
        if (!cell->count)
            g_array_append_val(tally->used, entry.stack);
        cell->count += entry.count;
        cell->cpu_ns += entry.count * period_ns;
    }
    return true;
}

static uint64_t stack_key(struct database *database, uint64_t id)
{
    return database_run(database, "SELECT key FROM stacks WHERE id = ?", "i", id);
}

static void tally_drain(struct tally *tally, struct database *database, const char *group,
                        GHashTable *only_stacks, GArray *sums)
{
    for (size_t i = 0; i < tally->used->len; i++) {
        uint64_t id = g_array_index(tally->used, uint64_t, i);
        struct tally_cell *cell = tally_cell(tally, id);
        struct stack_sum sum = {group, stack_key(database, id), cell->count, cell->cpu_ns};
        if (!only_stacks || g_hash_table_contains(only_stacks, KEY(sum.stack)))
            g_array_append_val(sums, sum);
        *cell = (struct tally_cell){0};
    }
    g_array_set_size(tally->used, 0);
}

/* The group of each selected series, by its id. */
static GHashTable *group_series(struct database *database, const struct selection *selection,
                                const char *group_key)
{
    GHashTable *groups = g_hash_table_new(NULL, NULL);
    sqlite3_stmt *rows = database_query(database, "SELECT id, labels FROM series", "");
    while (database_next(database, rows)) {
        struct bytes labels = column_bytes(rows, 1);
        if (!selection_matches(selection, labels))
            continue;
        const char *group = g_intern_string(group_key ? labels_value(labels, group_key) : "");
        g_hash_table_insert(groups, KEY(sqlite3_column_int64(rows, 0)), (void *)group);
    }
    return groups;
}

bool local_sum(struct store *store, const struct selection *selection, const char *group_key,
               GArray *sums, GError **error)
{
    struct database *database = ((struct local *)store)->database;
    database_begin(database, false);
    g_autoptr(GHashTable) groups = group_series(database, selection, group_key);
    g_autoptr(GPtrArray) pages = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) used = g_array_new(false, false, sizeof(uint64_t));
    struct tally tally = {pages, used};
    const char *current = NULL;

    sqlite3_stmt *rows = database_query(
        database,
        group_key ? "SELECT series, period_ns, samples.rowid" IN_WINDOW " ORDER BY series"
                  : "SELECT series, period_ns, samples.rowid" IN_WINDOW,
        "ii", selection->since, selection->until);
    while (database_next(database, rows)) {
        const char *group = g_hash_table_lookup(groups, KEY(sqlite3_column_int64(rows, 0)));
        if (!group)
            continue;
        if (group != current)
            tally_drain(&tally, database, current, selection->stacks, sums);
        current = group;
        /* Fetched apart, so that the counts are neither sorted nor read unless selected. */
        sqlite3_stmt *row = database_query(database, "SELECT counts FROM samples WHERE rowid = ?",
                                           "i", (int64_t)sqlite3_column_int64(rows, 2));
        if (database_next(database, row) &&
            !tally_add(&tally, column_bytes(row, 0), sqlite3_column_int64(rows, 1)))
            database_fail(database, "a row of its samples is corrupt");
    }
    tally_drain(&tally, database, current, selection->stacks, sums);
    return database_end(database, error);
}

bool local_total(struct store *store, const struct selection *selection, GArray *totals,
                 GError **error)
{
    struct database *database = ((struct local *)store)->database;
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    database_begin(database, false);
    sqlite3_stmt *rows = database_query(
        database,
        "SELECT (SELECT labels FROM series WHERE id = samples.series), sum(total),"
        " sum(total * period_ns), sum(seconds), sum(lost), min(time), max(end)" IN_WINDOW
        " GROUP BY series",
        "ii", selection->since, selection->until);
    while (database_next(database, rows)) {
        struct bytes labels = column_bytes(rows, 0);
        if (!selection_matches(selection, labels))
            continue;
        struct label_total part = {
            .count = sqlite3_column_int64(rows, 1),
            .cpu_ns = sqlite3_column_int64(rows, 2),
            .seconds = sqlite3_column_int64(rows, 3),
            .lost = sqlite3_column_int64(rows, 4),
            .first = sqlite3_column_int64(rows, 5),
            .last = sqlite3_column_int64(rows, 6),
        };
        label_totals_add(totals, indexes, "", part);
        for (const char *label = NULL; (label = labels_next(labels, label));)
            label_totals_add(totals, indexes, label, part);
    }
    return database_end(database, error);
}

/* Returns the frame's key. `keys` has those of the frames already read, by id. */
static uint64_t read_frame(struct database *database, uint64_t id, GHashTable *keys,
                           struct names *names)
{
    void *key = g_hash_table_lookup(keys, KEY(id));
    if (key)
        return GPOINTER_TO_SIZE(key);
    sqlite3_stmt *row = database_query(
        database, "SELECT key, function, file, module, kind, inlined FROM frames WHERE id = ?", "i",
        id);
    if (!database_next(database, row))
        return 0;
    struct named_frame frame = {
        .key = sqlite3_column_int64(row, 0),
        .function = column_text(row, 1),
        .file = column_text(row, 2),
        .module = column_text(row, 3),
        .kind = sqlite3_column_int(row, 4),
        .inlined = sqlite3_column_int(row, 5),
    };
    names_add_frame(names, &frame);
    g_hash_table_insert(keys, KEY(id), KEY(frame.key));
    return frame.key;
}

bool local_name(struct store *store, GHashTable *stacks, struct names *names, GError **error)
{
    struct database *database = ((struct local *)store)->database;
    g_autoptr(GHashTable) frame_keys = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint64_t));
    database_begin(database, false);
    GHashTableIter each;
    g_hash_table_iter_init(&each, stacks);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
        sqlite3_stmt *row =
            database_query(database, "SELECT process, cut_reason, frames FROM stacks WHERE key = ?",
                           "i", (int64_t)GPOINTER_TO_SIZE(key));
        if (!database_next(database, row))
            continue;
        g_array_set_size(frames, 0);
        for (struct reader ids = reader_over(column_bytes(row, 2)); ids.left;) {
            uint64_t frame = read_frame(database, read_uleb128(&ids), frame_keys, names);
            g_array_append_val(frames, frame);
        }
        names_add_stack(names, &(struct named_stack){GPOINTER_TO_SIZE(key), column_text(row, 0),
                                                     column_text(row, 1), frames->len,
                                                     (const uint64_t *)frames->data});
    }
    return database_end(database, error);
}

/* Adds the keys of its stacks to the set. */
static void read_series(struct database *database, int64_t batch_id, struct batch *batch,
                        GHashTable *stacks)
{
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
        for (struct stack_count entry = {0}; local_next_count(&counts, &entry);) {
            struct stack_count keyed = {stack_key(database, entry.stack), entry.count};
            g_array_append_val(series->counts, keyed);
            g_hash_table_add(stacks, KEY(keyed.stack));
        }
    }
}

bool local_read_first(struct local *local, struct batch **batch, struct names *names,
                      GError **error)
{
    struct database *database = local->database;
    g_autoptr(Batch) first = NULL;
    database_begin(database, false);
    sqlite3_stmt *row = database_query(
        database, "SELECT run, time, end, next, period_ns, id FROM batches ORDER BY id", "");
    if (database_next(database, row)) {
        first = batch_new(
            (struct batch_header){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                  sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3),
                                  sqlite3_column_int64(row, 4)});
        g_autoptr(GHashTable) stacks = g_hash_table_new(NULL, NULL);
        read_series(database, sqlite3_column_int64(row, 5), first, stacks);
        local_name(&local->store, stacks, names, NULL);
    }
    bool ok = database_end(database, error);
    *batch = ok ? g_steal_pointer(&first) : NULL;
    return ok;
}
