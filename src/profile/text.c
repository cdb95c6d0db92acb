/* Escapes and number formats. */
#include "profile/text.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

void text_append_valid(GString *out, const char *text, size_t size)
{
    const char *end = text + size, *invalid;
    while (!g_utf8_validate_len(text, end - text, &invalid)) {
        g_string_append_len(out, text, invalid - text);
        g_string_append_printf(out, "\\x%02x", (uint8_t)*invalid);
        text = invalid + 1;
    }
    g_string_append_len(out, text, end - text);
}

void text_append_printable(GString *out, const char *text)
{
    const char *plain = text;
    for (; *text; text++) {
        if (*text >= ' ' && *text <= '~')
            continue;
        g_string_append_len(out, plain, text - plain);
        gunichar c = g_utf8_get_char_validated(text, -1);
        /* XML has no way to write U+FFFE or U+FFFF. */
        if (!g_unichar_validate(c) || g_unichar_iscntrl(c) || c == 0xfffe || c == 0xffff) {
            g_string_append_printf(out, "\\x%02x", (uint8_t)*text);
        } else {
            g_string_append_unichar(out, c);
            text = g_utf8_next_char(text) - 1;
        }
        plain = text + 1;
    }
    g_string_append_len(out, plain, text - plain);
}

void text_append_markup(GString *out, const char *text)
{
    g_autoptr(GString) printable = g_string_new(NULL);
    text_append_printable(printable, text);
    g_autofree char *escaped = g_markup_escape_text(printable->str, printable->len);
    g_string_append(out, escaped);
}

static int append_piece(const char *piece, size_t size, void *out)
{
    g_string_append_len(out, piece, size);
    return 0;
}

void text_append_json(GString *out, const char *text)
{
    g_autoptr(GString) valid = g_string_new(NULL);
    text_append_valid(valid, text, strlen(text));
    json_t *string = json_stringn_nocheck(valid->str, valid->len);
    if (json_dump_callback(string, append_piece, out, JSON_ENCODE_ANY) != 0)
        g_error("failed to allocate a JSON string");
    json_decref(string);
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
    if (out->len + (end - first) >= out->allocated_len) {
        g_string_append_len(out, first, end - first);
        return;
    }
    while (first < end)
        out->str[out->len++] = *first++;
    out->str[out->len] = '\0';
}

void text_append_fraction(GString *out, uint64_t weight)
{
    text_append_integer(out, weight / FRACTION_SCALE);
    if (weight % FRACTION_SCALE == 0)
        return;
    g_string_append_printf(out, ".%06u", (unsigned)(weight % FRACTION_SCALE));
    while (out->str[out->len - 1] == '0')
        g_string_truncate(out, out->len - 1);
}

void text_free(void *string)
{
    g_string_free(string, true);
}

const char *text_basename(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct short_text text_of_quantity(const char *unit, double weight)
{
    static const char *const times[] = {"ns", "us", "ms", "s"};
    static const char *const sizes[] = {"B", "KiB", "MiB", "GiB"};
    struct short_text result;
    bool is_time = g_str_equal(unit, "nanoseconds");
    if (g_str_equal(unit, FRACTION_UNIT)) {
        snprintf(result.text, sizeof result.text, "%.7g", weight / FRACTION_SCALE);
        return result;
    }
    if (weight == 0 || !(is_time || g_str_equal(unit, "bytes"))) {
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

struct short_text text_of_weight(const struct profile *profile, double weight)
{
    return text_of_quantity(profile_string(profile, profile->unit), weight);
}

void text_append_summary(GString *out, const struct profile *profile, bool baseline)
{
    struct profile_totals totals = profile_totals(profile, baseline);
    g_string_append_printf(out, "%" PRIu64 " sample%s", totals.count, totals.count == 1 ? "" : "s");
    if (totals.weight != totals.count &&
        g_str_equal(profile_string(profile, profile->measure), "samples")) {
        g_string_append_printf(out, ", %" PRIu64 " in all", totals.weight);
    } else if (totals.weight != totals.count || profile_measure_count(profile) > 1) {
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
