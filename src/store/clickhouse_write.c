/* Sends a batch to ClickHouse, and has the server roll up the hour and the day that it completes.
 */
#include "store/clickhouse.h"

#include <inttypes.h>
#include <xxhash.h>

#include "store/wire.h"

static void put_frame(GString *rows, const struct named_frame *frame, int64_t day)
{
    put_unsigned(rows, frame->key, 8);
    put_unsigned(rows, day, 4);
    put_text(rows, frame->function);
    put_text(rows, frame->file);
    put_text(rows, frame->module);
    put_unsigned(rows, frame->kind, 1);
    put_unsigned(rows, frame->inlined, 1);
}

static void put_stack(GString *rows, const struct named_stack *stack, const struct names *names,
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
static bool send_names(struct clickhouse *clickhouse, const struct batch *batch,
                       const struct names *names, GError **error)
{
    g_autoptr(GString) frames = g_string_new(NULL);
    g_autoptr(GString) stacks = g_string_new(NULL);
    for (size_t i = 0; i < batch->series->len; i++) {
        const GArray *counts = ((struct series *)batch->series->pdata[i])->counts;
        for (size_t j = 0; j < counts->len; j++) {
            uint64_t key = g_array_index(counts, struct stack_count, j).stack;
            const struct named_stack *stack = NULL;
            if (!g_hash_table_add(clickhouse->sent_stacks, KEY(key)) ||
                !(stack = names_stack(names, key)))
                continue;
            put_stack(stacks, stack, names, clickhouse->day);
            for (size_t level = 0; level < stack->depth; level++) {
                const struct named_frame *frame = names_frame(names, stack->frames[level]);
                if (g_hash_table_add(clickhouse->sent_frames, KEY(frame->key)))
                    put_frame(frames, frame, clickhouse->day);
            }
        }
    }
    return clickhouse_insert(clickhouse, "frames", frames, error) &&
           clickhouse_insert(clickhouse, "stacks", stacks, error);
}

void clickhouse_put_samples(GString *rows, const struct batch *batch)
{
    const struct batch_header *header = &batch->header;
    for (size_t i = 0; i < batch->series->len; i++) {
        const struct series *series = batch->series->pdata[i];
        struct bytes labels = bytes_of(series->labels);
        put_unsigned(rows, MINUTE, 4);
        put_unsigned(rows, span_parent(MINUTE, header->time), 4);
        put_unsigned(rows, header->run, 8);
        put_unsigned(rows, header->time, 4);
        put_unsigned(rows, XXH3_64bits(labels.data, labels.size), 8);
        size_t label_count = 0;
        for (const char *label = NULL; (label = labels_next(labels, label));)
            label_count++;
        put_uleb128(rows, label_count);
        for (const char *label = NULL; (label = labels_next(labels, label));)
            put_text(rows, label);
        put_unsigned(rows, header->time, 4);
        put_unsigned(rows, header->end, 4);
        put_unsigned(rows, header->period_ns, 8);
        put_unsigned(rows, series->total, 8);
        put_unsigned(rows, series->seconds, 8);
        put_unsigned(rows, series->lost, 8);
        put_uleb128(rows, series->counts->len);
        for (size_t j = 0; j < series->counts->len; j++)
            put_unsigned(rows, g_array_index(series->counts, struct stack_count, j).stack, 8);
        put_uleb128(rows, series->counts->len);
        for (size_t j = 0; j < series->counts->len; j++)
            put_unsigned(rows, g_array_index(series->counts, struct stack_count, j).count, 8);
    }
}

static bool note_rollup(struct clickhouse *clickhouse, int span, int64_t time, bool done,
                        GError **error)
{
    g_autoptr(GString) row = g_string_new(NULL);
    put_unsigned(row, span, 4);
    put_unsigned(row, time, 4);
    put_unsigned(row, clickhouse->run, 8);
    put_unsigned(row, done, 1);
    return clickhouse_insert(clickhouse, "rollups", row, error);
}

static bool roll_up(struct clickhouse *clickhouse, int span, int64_t time, GError **error)
{
    g_auto(Cover) cover = {0};
    if (!clickhouse_cover(clickhouse, time, time + span, span == DAY ? HOUR : MINUTE,
                          clickhouse->run, &cover, error))
        return false;
    g_autoptr(GString) answer = clickhouse_run(
        clickhouse, (struct given){.pending = cover.pending}, error,
        "INSERT INTO samples SELECT toUInt32(%d), toUInt32(%" PRId64 "), run, toUInt32(%" PRId64
        "), series, a, b, c, d, e, f, g, sums.1, sums.2 FROM ("
        "SELECT run, series, any(labels) AS a, min(first) AS b, max(last) AS c,"
        " any(period_ns) AS d, sum(total) AS e, sum(seconds) AS f, sum(lost) AS g,"
        " sumMap(stacks, counts) AS sums FROM samples FINAL PREWHERE %s GROUP BY run, series)",
        span, span_parent(span, time), time, cover.condition->str);
    return clickhouse_check_written(clickhouse, answer, error) &&
           note_rollup(clickhouse, span, time, true, error);
}

static void forget_sent(struct clickhouse *clickhouse)
{
    g_hash_table_remove_all(clickhouse->sent_frames);
    g_hash_table_remove_all(clickhouse->sent_stacks);
}

/* Notes the roll-ups that this batch is the first to be part of. */
static bool enter_hour(struct clickhouse *clickhouse, const struct batch_header *header,
                       GError **error)
{
    int64_t hour = span_parent(MINUTE, header->time), day = span_parent(HOUR, hour);
    bool new_day = header->run != clickhouse->run || day != clickhouse->day;
    bool new_hour = new_day || hour != clickhouse->hour;
    if (day != clickhouse->day || g_hash_table_size(clickhouse->sent_stacks) > KNOWN_KEYS_LIMIT)
        forget_sent(clickhouse);
    clickhouse->run = header->run;
    clickhouse->day = day;
    clickhouse->hour = hour;
    return (!new_day || note_rollup(clickhouse, DAY, day, false, error)) &&
           (!new_hour || note_rollup(clickhouse, HOUR, hour, false, error));
}

static bool roll_up_if_last(struct clickhouse *clickhouse, int span, int64_t time, int64_t next,
                            GError **error)
{
    return (next && next < time + span) || roll_up(clickhouse, span, time, error);
}

bool clickhouse_write(struct store *store, const struct batch *batch, const struct names *names,
                      GError **error)
{
    struct clickhouse *clickhouse = (struct clickhouse *)store;
    const struct batch_header *header = &batch->header;
    g_autoptr(GString) rows = g_string_new(NULL);
    clickhouse_put_samples(rows, batch);
    if (clickhouse_connect(clickhouse, error) && enter_hour(clickhouse, header, error) &&
        send_names(clickhouse, batch, names, error) &&
        clickhouse_insert(clickhouse, "samples", rows, error) &&
        roll_up_if_last(clickhouse, HOUR, clickhouse->hour, header->next, error) &&
        roll_up_if_last(clickhouse, DAY, clickhouse->day, header->next, error))
        return true;
    /* There is no telling what arrived. */
    clickhouse->run = 0;
    forget_sent(clickhouse);
    return false;
}
