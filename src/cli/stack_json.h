/* What `unspool symbolize` shares with the writer of a dump's JSON. */
#pragma once

#include "cli/plain_text.h"

/* How a dump starts. The number is the format's version. */
#define STACK_JSON_START "{\"version\":1,\"pid\":"

/* Sets the fields of a frame that come from its binary's names. */
void stack_json_set_call(json_t *frame, const struct unspool_location *call, bool inlined);
