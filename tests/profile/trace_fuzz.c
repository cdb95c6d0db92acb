/* The trace reader, and the Chrome writer on whatever it accepts. */
#include "support/fuzz.h"

#include "profile/trace.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Profile) profile =
        trace_read((struct bytes){data, size}, size % 2 ? "wall" : NULL, NULL);
    g_autoptr(GString) out = g_string_new(NULL);
    if (profile)
        trace_write_chrome(profile, out);
    return 0;
}
