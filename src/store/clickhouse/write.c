/* Sends batches to ClickHouse, and has it roll up each hour and day that they complete. */
#include "store/clickhouse/clickhouse.h"

#include <inttypes.h>
#include <xxhash.h>

#include "store/wire.h"

/* Keeps a row of `samples` to about 16 KiB. Changing it would make a batch that one release sent
 * and the next sends again count twice. */
enum { STACKS_PER_ROW = 1000 };

/* The rows for one table, in RowBinary. */
struct rows {
    GString *data;
    GArray *starts; /* size_t: where each begins */
};

static struct rows rows_new(void)
{
    return (struct rows){g_string_new(NULL), g_array_new(false, false, sizeof(size_t))};
}

static void rows_clear(struct rows *rows)
{
    g_string_free(rows->data, true);
    g_array_unref(rows->starts);
}

typedef struct rows Rows; /* for g_auto */
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rows, rows_clear)

/* Returns where to write it. */
static GString *begin_row(struct rows *rows)
{
    g_array_append_val(rows->starts, rows->data->len);
    return rows->data;
}

static size_t row_start(const struct rows *rows, size_t row)
{
    return row < rows->starts->len ? g_array_index(rows->starts, size_t, row) : rows->data->len;
}

/* Sends the rows in requests of bounded size, and halves the bound when one is refused for it. */
static bool insert_rows(struct clickhouse *clickhouse, const char *table, const struct rows *rows,
                        GError **error)
{
    for (size_t first = 0; first < rows->starts->len;) {
        size_t start = row_start(rows, first), end = first + 1;
        while (end < rows->starts->len &&
               row_start(rows, end + 1) - start <= clickhouse->insert_limit)
            end++;
        struct bytes body = {(const uint8_t *)rows->data->str + start,
                             row_start(rows, end) - start};
        g_autoptr(GError) failure = NULL;
        if (clickhouse_insert(clickhouse, table, body, &failure)) {
            first = end;
        } else if (failure->code == ERROR_TOO_LARGE && end > first + 1) {
            clickhouse->insert_limit = body.size / 2;
        } else {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }
    }
    return true;
}

static void put_frame(GString *rows, const struct stored_frame *frame, int64_t day)
{
    put_unsigned(rows, frame->key, 8);
    put_unsigned(rows, day, 4);
    put_text(rows, frame->function);
    put_text(rows, frame->file);
    put_text(rows, frame->module);
    put_unsigned(rows, frame->kind, 1);
    put_unsigned(rows, frame->inlined, 1);
}

static void put_stack(GString *rows, const struct stored_stack *stack, const struct names *names,
                      int64_t day)
{
    put_unsigned(rows, stack->key, 8);
    put_unsigned(rows, day, 4);
    put_text(rows, stack->process);
    put_text(rows, stack->cut_reason);
    put_uleb128(rows, stack->depth);
    for (size_t i = 0; i < stack->depth; i++)
        put_unsigned(rows, names_frame(names, stack->frames[i])->key, 8);
}

/* Each is sent once a day, so that `day` tells the server which are still in use. */
static void put_names(struct clickhouse *clickhouse, struct rows *frames, struct rows *stacks,
                      const struct batch *batch, const struct names *names)
{
    for (size_t i = 0; i < batch->series->len; i++) {
        const GArray *counts = ((struct series *)batch->series->pdata[i])->counts;
        for (size_t j = 0; j < counts->len; j++) {
            uint64_t key = g_array_index(counts, struct stack_count, j).stack;
            if (!g_hash_table_add(clickhouse->sent_stacks, KEY(key)))
                continue;
            const struct stored_stack *stack = names_stack(names, key);
            put_stack(begin_row(stacks), stack, names, clickhouse->day);
            for (size_t level = 0; level < stack->depth; level++) {
                const struct stored_frame *frame = names_frame(names, stack->frames[level]);
                if (g_hash_table_add(clickhouse->sent_frames, KEY(frame->key)))
                    put_frame(begin_row(frames), frame, clickhouse->day);
            }
        }
    }
}

/* The `part`th row of a series. Each has its own key, and the first has what the host sampled. */
static void put_series(GString *rows, const struct batch_header *header,
                       const struct series *series, size_t part)
{
    size_t first = part * STACKS_PER_ROW, count = MIN(series->counts->len - first, STACKS_PER_ROW);
    const struct stack_count *counts = (const struct stack_count *)series->counts->data;
    uint64_t total = 0;
    for (size_t i = first; i < first + count; i++)
        total += counts[i].count;
    struct bytes labels = bytes_of(series->labels);
    put_unsigned(rows, MINUTE, 4);
    put_unsigned(rows, span_parent(MINUTE, header->time), 4);
    put_unsigned(rows, header->run, 8);
    put_unsigned(rows, header->time, 4);
    put_unsigned(rows, XXH3_64bits(labels.data, labels.size) + part, 8);
    size_t label_count = 0;
    for (const char *label = NULL; (label = labels_next(labels, label));)
        label_count++;
    put_uleb128(rows, label_count);
    for (const char *label = NULL; (label = labels_next(labels, label));)
        put_text(rows, label);
    put_unsigned(rows, header->time, 4);
    put_unsigned(rows, header->end, 4);
    put_unsigned(rows, header->period_ns, 8);
    put_unsigned(rows, total, 8);
    put_unsigned(rows, part ? 0 : series->seconds, 8);
    put_unsigned(rows, part ? 0 : series->lost, 8);
    put_uleb128(rows, count);
    for (size_t i = first; i < first + count; i++)
        put_unsigned(rows, counts[i].stack, 8);
    put_uleb128(rows, count);
    for (size_t i = first; i < first + count; i++)
        put_unsigned(rows, counts[i].count, 8);
}

static void put_samples(struct rows *rows, const struct batch *batch)
{
    for (size_t i = 0; i < batch->series->len; i++) {
        const struct series *series = batch->series->pdata[i];
        for (size_t part = 0; !part || part * STACKS_PER_ROW < series->counts->len; part++)
            put_series(begin_row(rows), &batch->header, series, part);
    }
}

static void put_rollup(GString *rows, int span, int64_t time, uint64_t run, bool done)
{
    put_unsigned(rows, span, 4);
    put_unsigned(rows, time, 4);
    put_unsigned(rows, run, 8);
    put_unsigned(rows, done, 1);
}

/* Rolls up the batch's hour or day, if it is the run's last batch there. */
static bool roll_up(struct clickhouse *clickhouse, int span, const struct batch_header *header,
                    GError **error)
{
    int64_t time = header->time - header->time % span;
    if (header->next && header->next < time + span)
        return true;
    g_auto(Cover) cover = {0};
    if (!clickhouse_cover(clickhouse, time, time + span, span == DAY ? HOUR : MINUTE, header->run,
                          &cover, error))
        return false;
    GString *answer = clickhouse_run(
        clickhouse, (struct external){.pending = cover.pending}, error,
        "INSERT INTO samples SELECT toUInt32(%d), toUInt32(%" PRId64 "), run, toUInt32(%" PRId64
        "), id, labels, b, c, d, e, f, g, sums.1, sums.2 FROM ("
        "SELECT run, min(series) AS id, labels, min(first) AS b, max(last) AS c,"
        " any(period_ns) AS d, sum(total) AS e, sum(seconds) AS f, sum(lost) AS g,"
        " sumMap(stacks, counts) AS sums FROM samples FINAL PREWHERE %s GROUP BY run, labels)",
        span, span_parent(span, time), time, cover.condition->str);
    g_autoptr(GString) done = g_string_new(NULL);
    put_rollup(done, span, time, header->run, true);
    return clickhouse_check_written(clickhouse, answer, error) &&
           clickhouse_insert(clickhouse, "rollups", bytes_of(done), error);
}

static void forget_sent(struct clickhouse *clickhouse)
{
    g_hash_table_remove_all(clickhouse->sent_frames);
    g_hash_table_remove_all(clickhouse->sent_stacks);
}

/* Notes as pending the roll-ups that this batch is the first to be part of. */
static void enter_hour(struct clickhouse *clickhouse, struct rows *rollups,
                       const struct batch_header *header)
{
    int64_t hour = span_parent(MINUTE, header->time), day = span_parent(HOUR, hour);
    if (header->run != clickhouse->run || day != clickhouse->day)
        put_rollup(begin_row(rollups), DAY, day, header->run, false);
    if (header->run != clickhouse->run || hour != clickhouse->hour)
        put_rollup(begin_row(rollups), HOUR, hour, header->run, false);
    if (day != clickhouse->day || g_hash_table_size(clickhouse->sent_stacks) > KNOWN_KEYS_LIMIT)
        forget_sent(clickhouse);
    clickhouse->run = header->run;
    clickhouse->day = day;
    clickhouse->hour = hour;
}

static bool insert_batches(struct clickhouse *clickhouse, const GPtrArray *batches,
                           const struct names *names, GError **error)
{
    g_auto(Rows) rollups = rows_new(), frames = rows_new(), stacks = rows_new(),
                 samples = rows_new();
    for (size_t i = 0; i < batches->len; i++) {
        const struct batch *batch = batches->pdata[i];
        enter_hour(clickhouse, &rollups, &batch->header);
        put_names(clickhouse, &frames, &stacks, batch, names);
        put_samples(&samples, batch);
    }
    return insert_rows(clickhouse, "rollups", &rollups, error) &&
           insert_rows(clickhouse, "frames", &frames, error) &&
           insert_rows(clickhouse, "stacks", &stacks, error) &&
           insert_rows(clickhouse, "samples", &samples, error);
}

bool clickhouse_write(struct destination *destination, const GPtrArray *batches,
                      const struct names *names, GError **error)
{
    struct clickhouse *clickhouse = (struct clickhouse *)destination;
    bool ok = clickhouse_connect(clickhouse, error) &&
              (!batches_have_measures(batches) || clickhouse_migrate(clickhouse, error)) &&
              insert_batches(clickhouse, batches, names, error);
    for (size_t i = 0; ok && i < batches->len; i++) {
        const struct batch_header *header = &((const struct batch *)batches->pdata[i])->header;
        ok = roll_up(clickhouse, HOUR, header, error) && roll_up(clickhouse, DAY, header, error);
    }
    if (!ok) {
        /* Any of the inserts may have failed, so send all names again. */
        clickhouse->run = 0;
        forget_sent(clickhouse);
    }
    return ok;
}
