/* Answers queries from the embedded store. */
#include "store/local.h"

#include "store/database.h"

#define IN_WINDOW " FROM batches JOIN samples ON batch = batches.id WHERE time >= ?1 AND time < ?2"

/* An array by row id, of zeroed cells. Ids are dense where they are in use, but retention leaves
 * wide gaps, so it is a list of pages. */
enum { CELLS_PER_PAGE = 1024 };

static inline void *cell_at(GPtrArray *pages, uint32_t id, size_t cell_size)
{
    size_t page = id / CELLS_PER_PAGE;
    if (page >= pages->len)
        g_ptr_array_set_size(pages, (int)page + 1);
    if (!pages->pdata[page])
        pages->pdata[page] = g_malloc0_n(CELLS_PER_PAGE, cell_size);
    return (char *)pages->pdata[page] + id % CELLS_PER_PAGE * cell_size;
}

/* Visits stacks by rising id. Stepping over a few rows is quicker than a search. */
struct stack_cursor {
    struct database *database;
    sqlite3_stmt *row; /* id, key, process, cut_reason, frames */
    int64_t id;
};

static bool seek_stack(struct stack_cursor *cursor, int64_t id)
{
    if (!cursor->row || id > cursor->id + 8) {
        cursor->row = database_query(
            cursor->database,
            "SELECT id, key, process, cut_reason, frames FROM stacks WHERE id >= ?", "i", id);
        cursor->id = -1;
    }
    while (cursor->id < id && database_next(cursor->database, cursor->row))
        cursor->id = sqlite3_column_int64(cursor->row, 0);
    if (cursor->id != id)
        database_fail(cursor->database, "a stack is missing, so the file is corrupt");
    return cursor->id == id;
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The counts so far of one group at one rate. */
struct tally {
    const char *group;
    uint64_t period_ns;
    GPtrArray *counts; /* uint64_t cells, by stack id */
};

/* False if the counts are malformed. */
static bool tally_add(struct tally *tally, struct bytes packed)
{
    struct reader counts = reader_over(packed);
    for (struct stack_count entry = {0}; counts.left;) {
        if (!local_next_count(&counts, &entry) || entry.stack > UINT32_MAX)
            return false;
        *(uint64_t *)cell_at(tally->counts, entry.stack, sizeof(uint64_t)) += entry.count;
    }
    return true;
}

/* Also notes the id, for local_name() to find the stack by. */
static uint64_t stack_key(struct local *local, struct stack_cursor *cursor, uint64_t id)
{
    uint64_t key = seek_stack(cursor, (int64_t)id) ? sqlite3_column_int64(cursor->row, 1) : 0;
    g_hash_table_insert(local->found_ids, KEY(key), KEY(id));
    return key;
}

static void tally_drain(struct tally *tally, struct local *local, GHashTable *only_stacks,
                        GArray *sums)
{
    struct stack_cursor cursor = {.database = local->database};
    for (size_t page = 0; page < tally->counts->len; page++) {
        const uint64_t *counts = tally->counts->pdata[page];
        for (size_t i = 0; counts && i < CELLS_PER_PAGE; i++) {
            if (!counts[i])
                continue;
            uint64_t key = stack_key(local, &cursor, page * CELLS_PER_PAGE + i);
            struct stack_sum sum = {tally->group, key, counts[i], counts[i] * tally->period_ns};
            if (!only_stacks || g_hash_table_contains(only_stacks, KEY(key)))
                g_array_append_val(sums, sum);
        }
    }
    g_ptr_array_set_size(tally->counts, 0);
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
    struct local *local = (struct local *)store;
    struct database *database = local->database;
    database_begin(database, false);
    g_autoptr(GHashTable) groups = group_series(database, selection, group_key);
    g_autoptr(GPtrArray) pages = g_ptr_array_new_with_free_func(g_free);
    struct tally tally = {.counts = pages};
    sqlite3_stmt *rows = database_query(database,
                                        "SELECT series, period_ns, samples.rowid" IN_WINDOW
                                        " ORDER BY period_ns, series, samples.rowid",
                                        "ii", selection->since, selection->until);
    while (database_next(database, rows)) {
        const char *group = g_hash_table_lookup(groups, KEY(sqlite3_column_int64(rows, 0)));
        if (!group)
            continue;
        uint64_t period_ns = sqlite3_column_int64(rows, 1);
        if (group != tally.group || period_ns != tally.period_ns)
            tally_drain(&tally, local, selection->stacks, sums);
        tally = (struct tally){group, period_ns, pages};
        /* Fetched apart, so that the counts are neither sorted nor read unless selected. */
        sqlite3_stmt *row = database_query(database, "SELECT counts FROM samples WHERE rowid = ?",
                                           "i", (int64_t)sqlite3_column_int64(rows, 2));
        if (database_next(database, row) && !tally_add(&tally, column_bytes(row, 0)))
            database_fail(database, "a row of its samples is corrupt");
    }
    tally_drain(&tally, local, selection->stacks, sums);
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

static uint32_t read_frame(struct database *database, uint64_t id, struct names *names)
{
    sqlite3_stmt *row = database_query(
        database, "SELECT key, function, file, module, kind, inlined FROM frames WHERE id = ?", "i",
        id);
    if (!database_next(database, row))
        return names_frame_index(names, 0);
    struct named_frame frame = {
        .key = sqlite3_column_int64(row, 0),
        .function = column_text(row, 1),
        .file = column_text(row, 2),
        .module = column_text(row, 3),
        .kind = sqlite3_column_int(row, 4),
        .inlined = sqlite3_column_int(row, 5),
    };
    return names_add_frame(names, &frame);
}

/* `frame_indexes` has one more than the index of each frame that was read, by its id. */
static void read_stack(const struct stack_cursor *cursor, GPtrArray *frame_indexes,
                       struct names *names)
{
    struct reader ids = reader_over(column_bytes(cursor->row, 4));
    g_autofree uint32_t *frames = g_new(uint32_t, ids.left);
    struct named_stack stack = {sqlite3_column_int64(cursor->row, 1), column_text(cursor->row, 2),
                                column_text(cursor->row, 3), 0, frames};
    while (ids.left) {
        uint32_t id = read_uleb128(&ids), *known = cell_at(frame_indexes, id, sizeof *known);
        if (!*known)
            *known = read_frame(cursor->database, id, names) + 1;
        frames[stack.depth++] = *known - 1;
    }
    names_add_stack(names, &stack);
}

bool local_name(struct store *store, GHashTable *stacks, struct names *names, GError **error)
{
    struct local *local = (struct local *)store;
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    GHashTableIter each;
    g_hash_table_iter_init(&each, stacks);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);) {
        uint64_t id = GPOINTER_TO_SIZE(g_hash_table_lookup(local->found_ids, key));
        g_array_append_val(ids, id);
    }
    g_array_sort(ids, compare_ids);

    g_autoptr(GPtrArray) frame_indexes = g_ptr_array_new_with_free_func(g_free);
    struct stack_cursor cursor = {.database = local->database};
    database_begin(local->database, false);
    for (size_t i = 0; i < ids->len; i++)
        if (seek_stack(&cursor, g_array_index(ids, int64_t, i)))
            read_stack(&cursor, frame_indexes, names);
    g_hash_table_remove_all(local->found_ids);
    return database_end(local->database, error);
}

static void read_series(struct local *local, int64_t batch_id, struct batch *batch)
{
    sqlite3_stmt *rows = database_query(local->database,
                                        "SELECT labels, total, seconds, lost, counts FROM samples"
                                        " JOIN series ON id = series WHERE batch = ?",
                                        "i", batch_id);
    while (database_next(local->database, rows)) {
        struct series *series = batch_add_series(batch, column_bytes(rows, 0));
        series->total = sqlite3_column_int64(rows, 1);
        series->seconds = sqlite3_column_int64(rows, 2);
        series->lost = sqlite3_column_int64(rows, 3);
        struct stack_cursor cursor = {.database = local->database};
        struct reader counts = reader_over(column_bytes(rows, 4));
        for (struct stack_count entry = {0}; local_next_count(&counts, &entry);) {
            struct stack_count keyed = {stack_key(local, &cursor, entry.stack), entry.count};
            g_array_append_val(series->counts, keyed);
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
        read_series(local, sqlite3_column_int64(row, 5), first);
        local_name(&local->store, local->found_ids, names, NULL);
    }
    bool ok = database_end(database, error);
    *batch = ok ? g_steal_pointer(&first) : NULL;
    return ok;
}
