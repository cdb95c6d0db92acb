/* Names and paths come from the target, and must stay text in a terminal and in JSON. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* A copy, for the caller to free, with control characters and what is not UTF-8 spelled \xNN. */
char *plain_text(const char *text);

void plain_print(FILE *out, const char *text);

/* A JSON string of the plain text, or JSON's null for NULL. */
json_t *plain_json(const char *text);
