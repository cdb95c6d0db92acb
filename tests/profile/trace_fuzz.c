/* The trace reader, and the Chrome writer on whatever it accepts. */
#include "support/fuzz.h"

#include "profile/format.h"

extern const struct profile_format trace_format;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(Profile) profile =
        trace_format.read((struct bytes){data, size}, size % 2 ? "wall" : NULL, NULL);
    if (profile)
        g_bytes_unref(profile_encode(profile, profile_format_named("chrome"), 0));
    return 0;
}
