/* Answers queries from ClickHouse. The server does the summing. */
#include "store/clickhouse.h"

#include "store/wire.h"

/* A string literal of "key=value". Every byte that could mean something is spelled in hex. */
static void append_label(GString *sql, const char *key, const char *value)
{
    g_autofree char *label = g_strconcat(key, "=", value, NULL);
    g_string_append_c(sql, '\'');
    for (const char *c = label; *c; c++) {
        if (g_ascii_isalnum(*c) || strchr("=_-./", *c))
            g_string_append_c(sql, *c);
        else
            g_string_append_printf(sql, "\\x%02x", (uint8_t)*c);
    }
    g_string_append_c(sql, '\'');
}

/* An expression for a row's "key=value", which is empty if it has no such label. */
static void append_label_of(GString *sql, const char *key)
{
    g_string_append(sql, "arrayFirst(each -> position(each, ");
    append_label(sql, key, "");
    g_string_append(sql, ") = 1, labels)");
}

static void append_match(GString *sql, const struct matcher *matcher)
{
    if (*matcher->value) {
        g_string_append(sql, "has(labels, ");
        append_label(sql, matcher->key, matcher->value);
    } else {
        g_string_append(sql, "empty(");
        append_label_of(sql, matcher->key);
    }
    g_string_append_c(sql, ')');
}

/* As selection_matches() decides. */
static void append_matchers(GString *sql, const struct selection *selection)
{
    const struct matcher *first = selection->matchers;
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < selection->matcher_count; i++) {
        if (first[i].negated) {
            g_string_append(sql, " AND NOT ");
            append_match(sql, &first[i]);
        } else if (g_hash_table_add(keys, (void *)first[i].key)) {
            for (size_t j = i; j < selection->matcher_count; j++) {
                if (first[j].negated || strcmp(first[j].key, first[i].key) != 0)
                    continue;
                g_string_append(sql, j == i ? " AND (" : " OR ");
                append_match(sql, &first[j]);
            }
            g_string_append_c(sql, ')');
        }
    }
}

static bool select_rows(struct clickhouse *clickhouse, const struct selection *selection,
                        struct cover *cover, GError **error)
{
    if (!clickhouse_connect(clickhouse, error) ||
        !clickhouse_cover(clickhouse, selection->since, selection->until, DAY, 0, cover, error))
        return false;
    append_matchers(cover->condition, selection);
    return true;
}

static GString *rows_of_keys(GHashTable *keys)
{
    GString *rows = g_string_new(NULL);
    GHashTableIter each;
    g_hash_table_iter_init(&each, keys);
    for (void *key; g_hash_table_iter_next(&each, &key, NULL);)
        put_unsigned(rows, GPOINTER_TO_SIZE(key), 8);
    return rows;
}

bool clickhouse_sum(struct store *store, const struct selection *selection, const char *group_key,
                    GArray *sums, GError **error)
{
    struct clickhouse *clickhouse = (struct clickhouse *)store;
    g_autoptr(GString) wanted = selection->stacks ? rows_of_keys(selection->stacks) : NULL;
    if (wanted && wanted->len == 0)
        return true;
    g_auto(Cover) cover = {0};
    if (!select_rows(clickhouse, selection, &cover, error))
        return false;
    g_autoptr(GString) group = g_string_new(NULL);
    if (group_key) {
        g_string_append(group, ", ");
        append_label_of(group, group_key);
        g_string_append(group, " AS label");
    }
    g_autoptr(GString) answer =
        clickhouse_run(clickhouse, (struct given){wanted, cover.pending}, error,
                       "SELECT stack, sum(n), sum(n * period_ns)%s FROM samples FINAL"
                       " ARRAY JOIN stacks AS stack, counts AS n PREWHERE %s%s GROUP BY stack%s",
                       group->str, cover.condition->str, wanted ? " WHERE stack IN wanted" : "",
                       group_key ? ", label" : "");
    if (!answer)
        return false;
    struct reader rows = reader_over(bytes_of(answer));
    while (rows.left) {
        struct stack_sum sum;
        sum.stack = read_unsigned(&rows, 8);
        sum.count = read_unsigned(&rows, 8);
        sum.cpu_ns = read_unsigned(&rows, 8);
        g_autofree char *text = group_key ? read_text(&rows) : NULL;
        const char *value = text ? label_value(text, group_key) : NULL;
        sum.group = g_intern_string(value ? value : "");
        g_array_append_val(sums, sum);
    }
    return clickhouse_check_answer(clickhouse, &rows, error);
}

bool clickhouse_total(struct store *store, const struct selection *selection, GArray *totals,
                      GError **error)
{
    struct clickhouse *clickhouse = (struct clickhouse *)store;
    g_auto(Cover) cover = {0};
    if (!select_rows(clickhouse, selection, &cover, error))
        return false;
    g_autoptr(GString) answer = clickhouse_run(
        clickhouse, (struct given){.pending = cover.pending}, error,
        "SELECT label, sum(a), sum(b), sum(c), sum(d), min(e), max(f) FROM ("
        "SELECT arrayPushBack(any(labels), '') AS list, sum(total) AS a,"
        " sum(total * period_ns) AS b, sum(seconds) AS c, sum(lost) AS d, min(first) AS e,"
        " max(last) AS f FROM samples FINAL PREWHERE %s GROUP BY series)"
        " ARRAY JOIN list AS label GROUP BY label",
        cover.condition->str);
    if (!answer)
        return false;
    struct reader rows = reader_over(bytes_of(answer));
    while (rows.left) {
        g_autofree char *label = read_text(&rows);
        struct label_total total = {.label = g_intern_string(label)};
        total.count = read_unsigned(&rows, 8);
        total.cpu_ns = read_unsigned(&rows, 8);
        total.seconds = read_unsigned(&rows, 8);
        total.lost = read_unsigned(&rows, 8);
        total.first = (int64_t)read_unsigned(&rows, 4);
        total.last = (int64_t)read_unsigned(&rows, 4);
        g_array_append_val(totals, total);
    }
    return clickhouse_check_answer(clickhouse, &rows, error);
}

/* Until the server merges them, a key has a row from each host that sent it. Takes `wanted`. */
static GString *fetch_by_key(struct clickhouse *clickhouse, const char *table, const char *columns,
                             GString *wanted, GError **error)
{
    g_autoptr(GString) keys = wanted;
    if (keys->len == 0)
        return g_steal_pointer(&keys);
    return clickhouse_run(clickhouse, (struct given){.wanted = keys}, error,
                          "SELECT key, %s FROM %s FINAL PREWHERE key IN wanted", columns, table);
}

static bool name_frames(struct clickhouse *clickhouse, struct names *names, GError **error)
{
    g_autoptr(GString) answer =
        fetch_by_key(clickhouse, "frames", "function, file, module, kind, inlined",
                     rows_of_keys(names->frame_indexes), error);
    if (!answer)
        return false;
    struct reader rows = reader_over(bytes_of(answer));
    while (rows.left) {
        uint64_t key = read_unsigned(&rows, 8);
        g_autofree char *function = read_text(&rows);
        g_autofree char *file = read_text(&rows);
        g_autofree char *module = read_text(&rows);
        uint8_t kind = read_u8(&rows);
        names_add_frame(names,
                        &(struct named_frame){key, function, file, module, kind, read_u8(&rows)});
    }
    return clickhouse_check_answer(clickhouse, &rows, error);
}

bool clickhouse_name(struct store *store, GHashTable *stacks, struct names *names, GError **error)
{
    struct clickhouse *clickhouse = (struct clickhouse *)store;
    if (!clickhouse_connect(clickhouse, error))
        return false;
    g_autoptr(GString) answer = fetch_by_key(clickhouse, "stacks", "process, cut_reason, frames",
                                             rows_of_keys(stacks), error);
    if (!answer)
        return false;
    struct reader rows = reader_over(bytes_of(answer));
    while (rows.left) {
        uint64_t key = read_unsigned(&rows, 8);
        g_autofree char *process = read_text(&rows);
        g_autofree char *cut_reason = read_text(&rows);
        uint64_t depth = read_uleb128(&rows);
        struct reader keys = reader_over(read_bytes(&rows, MIN(depth, UINT32_MAX) * 8));
        g_autofree uint32_t *frames = g_new(uint32_t, keys.left / 8);
        struct named_stack stack = {key, process, cut_reason, 0, frames};
        while (keys.left)
            frames[stack.depth++] = names_frame_index(names, read_unsigned(&keys, 8));
        names_add_stack(names, &stack);
    }
    return clickhouse_check_answer(clickhouse, &rows, error) &&
           name_frames(clickhouse, names, error);
}
