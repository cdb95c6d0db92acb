/* Any text is either refused, or is a time, a duration or a size in range. */
#include "support/fuzz.h"

#include <stdlib.h>

#include "store/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    int64_t seconds;
    uint64_t bytes;
    if ((parse_time(text, 1772375400, &seconds, NULL) && (seconds < 0 || seconds > LATEST_TIME)) ||
        (parse_duration(text, &seconds, NULL) && seconds < 1) ||
        (parse_size(text, &bytes, NULL) && bytes < 1))
        abort();
    return 0;
}
