/* Checks a reader's running totals against the limits. */
#include "profile/intake.h"

bool intake_refuse(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(COMMAND_ERROR, ERROR_INVALID, format, arguments));
    va_end(arguments);
    return false;
}

bool intake_stack(struct intake *intake, uint64_t depth, GError **error)
{
    if (depth > MAX_DEPTH)
        return intake_refuse(error, "a stack is over the limit of %d frames", MAX_DEPTH);
    intake->frames += depth;
    return intake->frames <= MAX_FRAMES ||
           intake_refuse(error, "its stacks are over the limit of %d frames in all", MAX_FRAMES);
}

bool intake_samples(struct intake *intake, uint64_t samples, GError **error)
{
    intake->samples += samples;
    return intake->samples <= MAX_SAMPLES ||
           intake_refuse(error, "it is over the limit of %d samples", MAX_SAMPLES);
}

bool intake_values(struct intake *intake, const struct profile_value *values, size_t count,
                   GError **error)
{
    for (const struct profile_value *value = values; value < values + count; value++) {
        if (value->count > INT64_MAX - intake->count || value->weight > INT64_MAX - intake->weight)
            return intake_refuse(error, "its values add up to more than 63 bits can hold");
        intake->count += value->count;
        intake->weight += value->weight;
    }
    return true;
}
