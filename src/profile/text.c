/* Escapes and number formats. */
#include "profile/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

void text_append_printable(GString *out, const char *text)
{
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar c = g_utf8_get_char(text);
        /* XML has no way to write U+FFFE or U+FFFF. */
        if (g_unichar_iscntrl(c) || c == 0xfffe || c == 0xffff)
            g_string_append_printf(out, c < 0x80 ? "\\x%02x" : "\\u%04x", c);
        else
            g_string_append_len(out, text, g_utf8_next_char(text) - text);
    }
}

void text_append_markup(GString *out, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    text_append_printable(printable, text);
    g_autofree char *escaped = g_markup_escape_text(printable->str, printable->len);
    g_string_append(out, escaped);
}

void text_append_json(GString *out, const char *text)
{
    g_string_append_c(out, '"');
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (uint8_t)*text < ' ')
            g_string_append_printf(out, "\\u%04x", *text);
        else
            g_string_append_c(out, *text);
    }
    g_string_append_c(out, '"');
}

/* Some files hold millions of numbers, and printf would take most of their time. */
void text_append_integer(GString *out, int64_t value)
{
    char digits[24], *end = digits + sizeof digits, *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--first = '0' + rest % 10;
    while (rest /= 10);
    if (value < 0)
        *--first = '-';
    g_string_append_len(out, first, end - first);
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct short_text text_of_weight(const struct profile *profile, double weight)
{
    static const char *const times[] = {"ns", "us", "ms", "s"};
    static const char *const sizes[] = {"B", "KiB", "MiB", "GiB"};
    struct short_text result;
    bool is_time = profile_weighs_time(profile);
    if (weight == 0 || !(is_time || g_str_equal(profile_string(profile, profile->unit), "bytes"))) {
        snprintf(result.text, sizeof result.text, "%.0f", weight);
        return result;
    }
    size_t scale = 0;
    for (; scale + 1 < G_N_ELEMENTS(times) && fabs(weight) >= 1000; scale++)
        weight /= is_time ? 1000 : 1024;
    int decimals = scale == 0 || fabs(weight) >= 100 ? 0 : fabs(weight) >= 10 ? 1 : 2;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, weight,
             (is_time ? times : sizes)[scale]);
    return result;
}

void text_append_summary(GString *out, const struct profile *profile, bool baseline)
{
    struct profile_totals totals = profile_totals(profile, baseline);
    g_string_append_printf(out, "%" PRIu64 " sample%s", totals.count, totals.count == 1 ? "" : "s");
    if (totals.weight != totals.count) {
        g_string_append_printf(out, ", %s of ", text_of_weight(profile, totals.weight).text);
        text_append_printable(out, profile_string(profile, profile->measure));
    }
    /* Rounded down, so that 100% means all. */
    if (totals.count && !profile->ends_unknown)
        g_string_append_printf(out, ", %.1f%% whole stacks",
                               floor(1000.0 * totals.whole / totals.count) / 10);
    if (profile->lost && !profile->comparison)
        g_string_append_printf(out, ", %" PRIu64 " lost", profile->lost);
}
