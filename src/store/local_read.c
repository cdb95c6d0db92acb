/* Answers queries from the embedded store. */
#include "store/local.h"

#include "store/database.h"
#include "store/id_set.h"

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

static void tally_drain(struct tally *tally, GHashTable *only_stacks, GArray *sums)
{
    for (size_t page = 0; page < tally->counts->len; page++) {
        const uint64_t *counts = tally->counts->pdata[page];
        for (size_t i = 0; counts && i < CELLS_PER_PAGE; i++) {
            uint64_t id = page * CELLS_PER_PAGE + i;
            if (!counts[i] || (only_stacks && !g_hash_table_contains(only_stacks, KEY(id))))
                continue;
            struct stack_sum sum = {tally->group, id, counts[i], counts[i] * tally->period_ns};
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
    struct database *database = ((struct local *)store)->database;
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
            tally_drain(&tally, selection->stacks, sums);
        tally = (struct tally){group, period_ns, pages};
        /* Fetched apart, so that the counts are neither sorted nor read unless selected. */
        sqlite3_stmt *row = database_query(database, "SELECT counts FROM samples WHERE rowid = ?",
                                           "i", (int64_t)sqlite3_column_int64(rows, 2));
        if (database_next(database, row) && !tally_add(&tally, column_bytes(row, 0)))
            database_fail(database, "a row of its samples is corrupt");
    }
    tally_drain(&tally, selection->stacks, sums);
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

/* Visits stacks by rising id. */
struct stack_reader {
    struct database *database;
    struct name_sink *sink;
    sqlite3_stmt *row; /* id, key, process, cut_reason, frames */
    int64_t id;
    GPtrArray *frame_numbers; /* uint32_t cells by row id: one more than the sink's number */
    GArray *frames;           /* of one stack */
};

static uint32_t read_frame(struct stack_reader *reader, uint64_t id)
{
    sqlite3_stmt *row = database_query(
        reader->database,
        "SELECT key, function, file, module, kind, inlined FROM frames WHERE id = ?", "i", id);
    if (!database_next(reader->database, row))
        return reader->sink->frame(reader->sink, &unknown_frame);
    struct named_frame frame = {
        .key = sqlite3_column_int64(row, 0),
        .function = column_text(row, 1),
        .file = column_text(row, 2),
        .module = column_text(row, 3),
        .kind = sqlite3_column_int(row, 4),
        .inlined = sqlite3_column_int(row, 5),
    };
    return reader->sink->frame(reader->sink, &frame);
}

static bool seek_stack(struct stack_reader *reader, int64_t id)
{
    /* Stepping over a few rows is quicker than a search. */
    if (!reader->row || id > reader->id + 8) {
        reader->row = database_query(
            reader->database,
            "SELECT id, key, process, cut_reason, frames FROM stacks WHERE id >= ?", "i", id);
        reader->id = -1;
    }
    while (reader->id < id && database_next(reader->database, reader->row))
        reader->id = sqlite3_column_int64(reader->row, 0);
    return reader->id == id;
}

static void read_stack(struct stack_reader *reader)
{
    sqlite3_stmt *row = reader->row;
    struct reader ids = reader_over(column_bytes(row, 4));
    uint32_t *frames = (uint32_t *)g_array_set_size(reader->frames, ids.left)->data;
    struct named_stack stack = {sqlite3_column_int64(row, 1), column_text(row, 2),
                                column_text(row, 3), 0, frames};
    while (ids.left) {
        uint32_t id = read_uleb128(&ids),
                 *known = cell_at(reader->frame_numbers, id, sizeof *known);
        if (!*known)
            *known = read_frame(reader, id) + 1;
        frames[stack.depth++] = *known - 1;
    }
    reader->sink->stack(reader->sink, reader->id, &stack);
}

bool local_name(struct store *store, GHashTable *stacks, struct name_sink *sink, GError **error)
{
    g_autoptr(GArray) wanted = id_set_new();
    GHashTableIter each;
    g_hash_table_iter_init(&each, stacks);
    for (void *id; g_hash_table_iter_next(&each, &id, NULL);)
        id_set_add(wanted, GPOINTER_TO_SIZE(id));

    g_autoptr(GPtrArray) frame_numbers = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct database *database = ((struct local *)store)->database;
    struct stack_reader reader = {database, sink, NULL, 0, frame_numbers, frames};
    size_t missing = g_hash_table_size(stacks);
    database_begin(database, false);
    for (int64_t id = 0; (id = id_set_next(wanted, id)) && seek_stack(&reader, id); missing--)
        read_stack(&reader);
    if (missing)
        database_fail(database, "a stack is missing, so the file is corrupt");
    return database_end(database, error);
}
