/* Names and numbers as text. Every name comes from outside, so each is escaped for where it lands.
 * All take any bytes, and escape those that are not UTF-8 as \xNN. */
#pragma once

#include "profile/profile.h"

/* Escapes NUL too, and changes nothing else. */
void text_append_valid(GString *out, const char *text, size_t size);

/* For a terminal or a line of a file: control characters are escaped too. */
void text_append_printable(GString *out, const char *text);

/* The same, for XML or HTML content and attribute values. */
void text_append_markup(GString *out, const char *text);

/* A JSON string, with its quotes, for files too large to build as a tree of Jansson's. */
void text_append_json(GString *out, const char *text);

void text_append_integer(GString *out, int64_t value);

/* Weights are integers, so those that were read with fractions are scaled. */
#define FRACTION_UNIT "millionths"
enum { FRACTION_SCALE = 1000000 };
void text_append_fraction(GString *out, uint64_t weight);

/* Frees a GString, as an array's free function. */
void text_free(void *string);

/* What follows the path's last slash. */
const char *text_basename(const char *path);

struct short_text {
    char text[32];
};

/* A weight in a unit that suits its size, such as "1.25 s", "3.00 MiB" or "1200". */
struct short_text text_of_weight(const struct profile *profile, double weight);
struct short_text text_of_quantity(const char *unit, double weight);

/* "1200 samples, 1.20 s of cpu, 99.9% whole stacks, 0 lost", for one side of a profile. */
void text_append_summary(GString *out, const struct profile *profile, bool baseline);
