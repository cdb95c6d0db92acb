/* Times, durations and sizes, as people type them. Times are seconds since the Unix epoch. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR, WEEK = 7 * DAY };

/* ClickHouse keeps a time in 32 bits, and a day's end must fit too. */
#define LATEST_TIME ((int64_t)UINT32_MAX - 2 * DAY)

/* "90s", "15m", "1h30m", "1.5 hours", "7d", "2w": a second or more. */
bool parse_duration(const char *text, int64_t *seconds, GError **error);

/* A duration before `now`; "now", "today" or "yesterday"; "@SECONDS"; or a date that starts with
 * the year, perhaps with a time and a zone, as in RFC 3339. With no zone it is local time. */
bool parse_time(const char *text, int64_t now, int64_t *time, GError **error);

/* "500M", "2GB" or "1.5 GiB". Each unit is 1024 times the last, however it is spelled. */
bool parse_size(const char *text, uint64_t *bytes, GError **error);

/* In local time, as parse_time() reads it. The caller frees it. */
char *format_time(int64_t time);

/* In the largest unit that divides it, as parse_duration() reads it. The caller frees it. */
char *format_duration(int64_t seconds);
