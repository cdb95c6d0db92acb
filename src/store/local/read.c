/* Answers queries from the local store.
 *
 * A window may hold millions of small rows, so they are summed here as they pass. SQLite would sort
 * them all first.
 */
#include "store/local/local.h"

#include "store/local/database.h"
#include "store/local/id_set.h"

#define IN_WINDOW " FROM batches JOIN samples ON batch = batches.id WHERE time >= ?1 AND time < ?2"

/* A sparse array by row id, of zeroed cells. Ids are dense where they are in use, but retention
 * leaves wide gaps, so it is a list of pages. */
enum { CELLS_PER_PAGE = 1024 };

static GPtrArray *cells_new(void)
{
    return g_ptr_array_new_with_free_func(g_free);
}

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

static void tally_add(struct tally *tally, struct database *database, struct bytes packed)
{
    struct reader counts = reader_over(packed);
    for (struct stack_count entry = {0}; counts.left;) {
        if (!local_next_count(&counts, &entry) || entry.stack > UINT32_MAX) {
            database_fail(database, ERROR_INVALID, "a row of its samples is corrupt");
            return;
        }
        *(uint64_t *)cell_at(tally->counts, entry.stack, sizeof(uint64_t)) += entry.count;
    }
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

/* Cells by series id, with the group of each that is selected, and NULL for the rest. */
static GPtrArray *group_series(struct database *database, const struct selection *selection,
                               const char *const *keys)
{
    GPtrArray *groups = cells_new();
    g_autoptr(GString) group = g_string_new(NULL);
    sqlite3_stmt *rows = database_query(database, "SELECT id, labels FROM series", "");
    while (database_next(database, rows)) {
        struct bytes labels = column_bytes(rows, 1);
        if (!selection_matches(selection, labels))
            continue;
        g_string_truncate(group, 0);
        for (size_t i = 0; keys[i]; i++)
            g_string_append(g_string_append(group, i ? GROUP_SEPARATOR : ""),
                            labels_value(labels, keys[i]));
        *(const char **)cell_at(groups, sqlite3_column_int(rows, 0), sizeof(char *)) =
            g_intern_string(group->str);
    }
    return groups;
}

/* A row of samples that belongs to a tally other than the current one. */
struct later_row {
    const char *group;
    uint64_t period_ns;
    int64_t id;
};

static int compare_later_rows(const void *left, const void *right)
{
    return memcmp(left, right, offsetof(struct later_row, id));
}

/* Tallies the first group and rate that it meets, which is mostly the only one. Returns the rest.
 */
static GArray *tally_first(struct tally *tally, struct database *database,
                           const struct selection *selection, const char *const *keys)
{
    g_autoptr(GPtrArray) groups = group_series(database, selection, keys);
    GArray *later = g_array_new(false, false, sizeof(struct later_row));
    sqlite3_stmt *rows =
        database_query(database, "SELECT series, period_ns, samples.rowid, counts" IN_WINDOW, "ii",
                       selection->since, selection->until);
    while (database_next(database, rows)) {
        const char **group = cell_at(groups, sqlite3_column_int(rows, 0), sizeof *group);
        if (!*group)
            continue;
        struct later_row row = {*group, sqlite3_column_int64(rows, 1),
                                sqlite3_column_int64(rows, 2)};
        if (!tally->group)
            *tally = (struct tally){row.group, row.period_ns, tally->counts};
        if (row.group == tally->group && row.period_ns == tally->period_ns)
            tally_add(tally, database, column_bytes(rows, 3));
        else
            g_array_append_val(later, row);
    }
    return later;
}

bool local_sum(struct store *store, const struct selection *selection, const char *const *keys,
               GArray *sums, GError **error)
{
    struct database *database = ((struct local *)store)->database;
    database_begin(database, false);
    g_autoptr(GPtrArray) counts = cells_new();
    struct tally tally = {.counts = counts};
    g_autoptr(GArray) later = tally_first(&tally, database, selection, keys);
    g_array_sort(later, compare_later_rows);
    for (size_t i = 0; i < later->len; i++) {
        struct later_row row = g_array_index(later, struct later_row, i);
        if (row.group != tally.group || row.period_ns != tally.period_ns)
            tally_drain(&tally, selection->stacks, sums);
        tally = (struct tally){row.group, row.period_ns, counts};
        sqlite3_stmt *found =
            database_query(database, "SELECT counts FROM samples WHERE rowid = ?", "i", row.id);
        if (database_next(database, found))
            tally_add(&tally, database, column_bytes(found, 0));
    }
    tally_drain(&tally, selection->stacks, sums);
    return database_end(database, error);
}

/* Cells of struct label_total by series id. One whose label is NULL has nothing in the window. */
static GPtrArray *total_series(struct database *database, const struct selection *selection)
{
    GPtrArray *totals = cells_new();
    sqlite3_stmt *rows = database_query(
        database, "SELECT series, total, period_ns, seconds, lost, time, end" IN_WINDOW, "ii",
        selection->since, selection->until);
    while (database_next(database, rows)) {
        uint64_t count = sqlite3_column_int64(rows, 1);
        struct label_total part = {
            .label = "",
            .count = count,
            .weight = count * sqlite3_column_int64(rows, 2),
            .seconds = sqlite3_column_int64(rows, 3),
            .lost = sqlite3_column_int64(rows, 4),
            .first = sqlite3_column_int64(rows, 5),
            .last = sqlite3_column_int64(rows, 6),
        };
        label_total_add(cell_at(totals, sqlite3_column_int(rows, 0), sizeof part), &part);
    }
    return totals;
}

bool local_total(struct store *store, const struct selection *selection, GArray *totals,
                 GError **error)
{
    struct database *database = ((struct local *)store)->database;
    database_begin(database, false);
    g_autoptr(GPtrArray) parts = total_series(database, selection);
    g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
    sqlite3_stmt *rows = database_query(database, "SELECT id, labels FROM series", "");
    while (database_next(database, rows)) {
        const struct label_total *part = cell_at(parts, sqlite3_column_int(rows, 0), sizeof *part);
        struct bytes labels = column_bytes(rows, 1);
        if (!part->label || !selection_matches(selection, labels))
            continue;
        label_totals_add(totals, indexes, "", *part);
        for (const char *label = NULL; (label = labels_next(labels, label));)
            label_totals_add(totals, indexes, label, *part);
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
    struct stored_frame frame = {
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
    struct stored_stack stack = {sqlite3_column_int64(row, 1), column_text(row, 2),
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

    g_autoptr(GPtrArray) frame_numbers = cells_new();
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(uint32_t));
    struct database *database = ((struct local *)store)->database;
    struct stack_reader reader = {database, sink, NULL, 0, frame_numbers, frames};
    size_t missing = g_hash_table_size(stacks);
    database_begin(database, false);
    for (int64_t id = 0; (id = id_set_next(wanted, id)) && seek_stack(&reader, id); missing--)
        read_stack(&reader);
    if (missing)
        database_fail(database, ERROR_INVALID, "a stack is missing, so the file is corrupt");
    return database_end(database, error);
}
