/* Parses times, durations and sizes. Ambiguous input is refused. */
#include "store/units.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "store/store.h"

#define NUMBER "([0-9]+(?:\\.[0-9]+)?)"
#define DATE   "([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})"
#define CLOCK  "([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,][0-9]+)?)?"
#define ZONE   "(z|utc|gmt|[-+](?:[01][0-9]|2[0-3])(?::?[0-9]{2})?)"

/* The groups that the pattern captured, with the whole text first, or NULL if it does not match. A
 * last, empty group makes GLib return those that took no part too. */
static char **match(const char *pattern, const char *text)
{
    if (!g_str_is_ascii(text))
        return NULL;
    g_autofree char *whole = g_strconcat("^\\s*(?:", pattern, ")\\s*()$", NULL);
    g_autoptr(GRegex) regex = g_regex_new(whole, G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GMatchInfo) found = NULL;
    return g_regex_match(regex, text, 0, &found) ? g_match_info_fetch_all(found) : NULL;
}

static bool matches(const char *pattern, const char *text)
{
    g_auto(GStrv) groups = match(pattern, text);
    return groups != NULL;
}

static int unit_seconds(const char *unit)
{
    static const struct {
        const char *pattern;
        int seconds;
    } units[] = {
        {"s|secs?|seconds?", 1},
        {"(?-i:m)|mins?|minutes?", MINUTE}, /* many tools take M for a month */
        {"h|hrs?|hours?", HOUR},
        {"d|days?", DAY},
        {"w|weeks?", WEEK},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (matches(units[i].pattern, unit))
            return units[i].seconds;
    return 0;
}

/* NAN if the text is not a duration. */
static double duration_of(const char *text)
{
    g_auto(GStrv) parts = strlen(text) < 100 ? match(NUMBER "\\s*([a-z]+)(.*?)", text) : NULL;
    int unit = parts ? unit_seconds(parts[2]) : 0;
    if (!unit)
        return NAN;
    return g_ascii_strtod(parts[1], NULL) * unit + (*parts[3] ? duration_of(parts[3]) : 0);
}

bool parse_duration(const char *text, int64_t *seconds, GError **error)
{
    double duration = duration_of(text);
    if (!(duration >= 1))
        return fail_with(
            error, ERROR_INVALID,
            "'%s' is not a duration of a second or more; write it as 90s, 15m, 2h, 7d or 2w", text);
    *seconds = llround(MIN(duration, (double)LATEST_TIME));
    return true;
}

static GDateTime *date_of(const char *text)
{
    g_auto(GStrv) parts = match(DATE "(?:(?:t|_|\\s+)" CLOCK "\\s*" ZONE "?)?", text);
    if (!parts)
        return NULL;
    int field[7];
    for (size_t i = 1; i < G_N_ELEMENTS(field); i++)
        field[i] = (int)g_ascii_strtoll(parts[i], NULL, 10);
    const char *offset = parts[7];
    g_autoptr(GTimeZone) zone = !*offset                   ? g_time_zone_new_local()
                                : g_ascii_isalpha(*offset) ? g_time_zone_new_utc()
                                                           : g_time_zone_new_identifier(offset);
    int second = field[6] == 60 ? 59 : field[6]; /* Unix time has no leap seconds */
    return zone ? g_date_time_new(zone, field[1], field[2], field[3], field[4], field[5], second)
                : NULL;
}

static GDateTime *midnight_before(int64_t now, int days_back)
{
    g_autoptr(GDateTime) today = g_date_time_new_from_unix_local(now);
    g_autoptr(GDateTime) day = g_date_time_add_days(today, -days_back);
    return g_date_time_new_local(g_date_time_get_year(day), g_date_time_get_month(day),
                                 g_date_time_get_day_of_month(day), 0, 0, 0);
}

/* NAN if the text is not a time. */
static double time_of(const char *text, int64_t now)
{
    if (matches("now", text))
        return (double)now;
    g_auto(GStrv) epoch = match("@" NUMBER, text);
    if (epoch)
        return floor(g_ascii_strtod(epoch[1], NULL));
    g_autoptr(GDateTime) date = matches("today", text)       ? midnight_before(now, 0)
                                : matches("yesterday", text) ? midnight_before(now, 1)
                                                             : date_of(text);
    if (date)
        return (double)g_date_time_to_unix(date);
    g_auto(GStrv) relative = match("(?:now\\s*-|-)?(.*?)(?:\\s+ago)?", text);
    return relative ? (double)now - duration_of(relative[1]) : NAN;
}

bool parse_time(const char *text, int64_t now, int64_t *time, GError **error)
{
    double value = time_of(text, now);
    if (isnan(value))
        return fail_with(
            error, ERROR_INVALID,
            "'%s' is not a time; write how long ago (15m, 2h, 7d), or a date with the year "
            "first (2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30:00Z)",
            text);
    *time = llround(CLAMP(value, 0, (double)LATEST_TIME));
    return true;
}

bool parse_size(const char *text, uint64_t *bytes, GError **error)
{
    static const char prefixes[] = "kmgt";
    g_auto(GStrv) parts = match(NUMBER "\\s*([kmgt])(?:i?b)?", text);
    double size = 0;
    if (parts) {
        int power = (int)(strchr(prefixes, g_ascii_tolower(*parts[2])) - prefixes) + 1;
        size = ldexp(g_ascii_strtod(parts[1], NULL), 10 * power);
    }
    if (size < 1)
        return fail_with(error, ERROR_INVALID, "'%s' is not a size; write it as 500M or 2G", text);
    *bytes = (uint64_t)MIN(size, 0x1p62);
    return true;
}

char *format_time(int64_t time)
{
    g_autoptr(GDateTime) date = g_date_time_new_from_unix_local(CLAMP(time, 0, LATEST_TIME));
    return g_date_time_format(date, "%F %T");
}

char *format_duration(int64_t seconds)
{
    static const int lengths[] = {DAY, HOUR, MINUTE, 1};
    size_t unit = 0;
    while (seconds % lengths[unit])
        unit++;
    return g_strdup_printf("%" G_GINT64_FORMAT "%c", seconds / lengths[unit], "dhms"[unit]);
}
