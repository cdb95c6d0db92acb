/* What a perf.data file says besides its records: its events, its machine and its build ids.
 * The layouts are those of tools/perf/Documentation/perf.data-file-format.txt in Linux. */
#pragma once

#include <glib.h>
#include <linux/perf_event.h>

#include "image/bytes.h"

struct perf_data_event {
    struct perf_event_attr attr;
    char *name; /* NULL if the file does not say */
};

struct perf_header {
    GArray *events;        /* struct perf_data_event */
    GHashTable *event_ids; /* the kernel's id to an index of `events` */
    GHashTable *build_ids; /* a path to its GBytes, which are empty if the path had several */
    char *host_name, *release, *arch; /* each may be NULL */
    uint64_t epoch_offset_ns;         /* from a record's time to Unix time; 0 if unknown */
};

void perf_header_init(struct perf_header *header);
void perf_header_clear(struct perf_header *header);

/* `ids` are 64-bit words. */
void perf_header_add_event(struct perf_header *header, struct bytes attr, struct bytes ids);

/* One of the sections that follow the records. Unknown and malformed ones are passed over. */
void perf_header_add_feature(struct perf_header *header, uint64_t feature, struct bytes contents);

/* Takes a record of a pipe's header, and returns false for any other. */
bool perf_header_take_record(struct perf_header *header, struct bytes record);

/* The index of the event that wrote a record. There must be one at least. */
size_t perf_header_event_of(const struct perf_header *header, struct bytes record);

static inline struct perf_data_event *perf_header_event(const struct perf_header *header,
                                                        size_t index)
{
    return &g_array_index(header->events, struct perf_data_event, index);
}
