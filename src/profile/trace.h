/* Reads libunspool's execution traces. */
#pragma once

#include "image/bytes.h"
#include "profile/profile.h"

bool trace_recognize(struct bytes file);

/* Fills in both events and samples. A sample's leaf is its event's name. With a `measure` of NULL
 * or "events", each span or moment counts once. With "wall", each span weighs its own time. */
struct profile *trace_read(struct bytes file, const char *measure, GError **error);
