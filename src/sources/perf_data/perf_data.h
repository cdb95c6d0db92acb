/* Reads what `perf record` wrote, through the same recorder as a live recording. */
#pragma once

#include "profile/format.h"

extern const struct streamed_format perf_data_format;
