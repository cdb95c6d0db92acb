/* Chooses the fewest rows that count a window exactly once: whole days, whole hours on either side
 * of them, and minutes at the edges. Where a run's roll-up is pending, its children stand in.
 *
 * The pending roll-ups are read once and sent back with the query, so that one which is finished
 * meanwhile is not counted along with its children.
 */
#include "store/clickhouse/clickhouse.h"

#include <inttypes.h>

#include "store/wire.h"

struct window {
    int64_t since, until;
};

/* The whole spans inside a window. If there are none, it is empty, at the window's end. */
static struct window whole_spans(struct window window, int span, int64_t latest)
{
    int64_t until = MIN(window.until, latest);
    struct window whole = {(window.since + span - 1) / span * span, until / span * span};
    return whole.since < whole.until ? whole : (struct window){window.until, window.until};
}

/* The index has `parent` before `time`, so each needs its bounds. */
static void append_rows(GString *sql, int span, int64_t since, int64_t until, const char *more)
{
    if (since >= until)
        return;
    g_string_append_printf(sql,
                           " OR span = %d AND parent >= %" PRId64 " AND parent < %" PRId64
                           " AND time >= %" PRId64 " AND time < %" PRId64 "%s",
                           span, span_parent(span, since), until, since, until, more);
}

/* Covers `outer` but for `inner` with rows of this span, and `inner` too where that is pending. */
static void append_level(GString *sql, int span, struct window outer, struct window inner,
                         bool any_pending)
{
    const char *is_done =
        any_pending && span != MINUTE
            ? " AND (span, time, run) NOT IN (SELECT p_span, p_time, p_run FROM pending)"
            : "";
    append_rows(sql, span, outer.since, inner.since, is_done);
    append_rows(sql, span, inner.until, outer.until, is_done);
    if (!any_pending)
        return;
    g_autofree char *stands_in = g_strdup_printf(
        "%s AND (parent, run) IN (SELECT p_time, p_run FROM pending WHERE p_span = %d)", is_done,
        span == MINUTE ? HOUR : DAY);
    append_rows(sql, span, inner.since, inner.until, stands_in);
}

/* An hour that was never rolled up is left out if its day was, since the day includes it. */
static GString *read_pending(struct clickhouse *clickhouse, struct window hours, struct window days,
                             const char *of_run, GError **error)
{
    if (hours.since == hours.until)
        return g_string_new(NULL);
    g_autofree char *in_days =
        g_strdup_printf("time >= %" PRId64 " AND time < %" PRId64, days.since, days.until);
    g_autoptr(GString) answer = clickhouse_run(
        clickhouse, (struct external){0}, error,
        "SELECT " ROW_MARK ", p.1, p.2, run FROM ("
        " SELECT run, groupArray((span, time)) AS parts, max(span = %d OR NOT (%s)) AS day_is_open"
        " FROM (SELECT span, time, run FROM rollups"
        "  WHERE time >= %" PRId64 " AND time < %" PRId64 " AND (span = %d OR %s)%s"
        "  GROUP BY span, time, run HAVING max(done) = 0)"
        " GROUP BY run, intDiv(time, %d)) ARRAY JOIN parts AS p WHERE day_is_open",
        DAY, in_days, hours.since, hours.until, HOUR, in_days, of_run, DAY);
    if (!answer)
        return NULL;
    struct reader rows = reader_over(bytes_of(answer));
    while (clickhouse_next_row(&rows))
        read_bytes(&rows, 4 + 4 + 8);
    return clickhouse_check_end(clickhouse, &rows, error) ? g_steal_pointer(&answer) : NULL;
}

bool clickhouse_cover(struct clickhouse *clickhouse, int64_t since, int64_t until, int longest_span,
                      uint64_t run, struct cover *cover, GError **error)
{
    /* The hour and the day that are not over are pending for nearly every run. */
    int64_t latest = run ? until : g_get_real_time() / G_USEC_PER_SEC;
    struct window all = {since, until};
    struct window hours = whole_spans(all, HOUR, longest_span >= HOUR ? latest : 0);
    struct window days = whole_spans(hours, DAY, longest_span >= DAY ? latest : 0);
    g_autofree char *of_run = run ? g_strdup_printf(" AND run = %" PRIu64, run) : g_strdup("");
    cover->pending = read_pending(clickhouse, hours, days, of_run, error);
    if (!cover->pending)
        return false;

    bool any_pending = cover->pending->len > 0;
    cover->condition = g_string_new("(span = 0");
    append_level(cover->condition, MINUTE, all, hours, any_pending);
    append_level(cover->condition, HOUR, hours, days, any_pending);
    append_level(cover->condition, DAY, days, (struct window){days.until, days.until}, any_pending);
    g_string_append_printf(cover->condition, ")%s", of_run);
    return true;
}

void cover_clear(struct cover *cover)
{
    if (cover->condition)
        g_string_free(cover->condition, true);
    if (cover->pending)
        g_string_free(cover->pending, true);
}
