/* Names and paths come from the target, and must stay text in a terminal and in JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include <unspool/symbols.h>

/* A copy, for the caller to free, with control characters and what is not UTF-8 spelled \xNN. */
char *plain_text(const char *text);

void plain_print(FILE *out, const char *text);

/* A JSON string of the plain text, or JSON's null for NULL. */
json_t *plain_json(const char *text);

/* One call of a chain, as dumps and crash reports have it: function, file, line, column, inlined.
 */
json_t *call_json(const struct unspool_location *call, bool inlined);
