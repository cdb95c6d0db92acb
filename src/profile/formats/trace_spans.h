/* Pairs the ends of a trace's spans, and makes a profile's events and samples of them. */
#pragma once

#include "profile/intake.h"

struct trace_spans;

/* With `weighs_time`, each span is a sample of its self time, whose stack has the spans around it.
 * Without, each span or moment counts once. */
struct trace_spans *trace_spans_new(struct profile *profile, struct intake *intake,
                                    bool weighs_time);
void trace_spans_free(struct trace_spans *spans);

/* Each thread's events come in order, and the threads in any order. */
bool trace_spans_add(struct trace_spans *spans, struct profile_event event, GError **error);

/* A span that is still open lasts as long as the profile. */
bool trace_spans_finish(struct trace_spans *spans, GError **error);
