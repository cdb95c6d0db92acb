/* Turns parsed perf records into the recorder's reports, for live rings and files alike. */
#pragma once

#include "record/recorder.h"
#include "sources/perf/records.h"

/* A sample, and what it points to besides its record. */
struct perf_report {
    struct sample sample;
    struct registers registers;
    struct memory memory;
};

/* Fills in a sample's thread, time and stacks, for a CPU that is EM_X86_64 or EM_AARCH64. What it
 * weighs is left to the caller, who knows its event. */
void perf_report_of_sample(const struct perf_record *record, uint16_t machine,
                           struct perf_report *report);

/* Reports a mapping, fork, exec, new name, exit or context switch. Ignores any other record. */
void perf_report_change(struct recorder *recorder, const struct perf_record *record);
