/* A frame's JSON, as a dump writes it and as the filter adds to it. */
#pragma once

#include <stdbool.h>

#include <unspool/symbols.h>

#include "dump/plain_text.h"

/* How a dump starts. The number is the format's version. */
#define STACK_JSON_START "{\"version\":1,\"pid\":"

/* One call of a chain, as dumps and crash reports have it: function, file, line, column, inlined.
 */
json_t *call_json(const struct unspool_location *call, bool inlined);

/* Sets the fields of a frame that come from its binary's names. */
void stack_json_set_call(json_t *frame, const struct unspool_location *call, bool inlined);
