/* Reads events and features, from a file's sections or a pipe's records. See header.h. */
#include "sources/perf_data/header.h"

#include "sources/perf/records.h"

enum { RECORD_ATTR = 64, RECORD_BUILD_ID = 67, RECORD_FEATURE = 80 };

enum {
    FEATURE_BUILD_ID = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_OSRELEASE = 4,
    FEATURE_ARCH = 6,
    FEATURE_EVENT_DESC = 12,
    FEATURE_CLOCK_DATA = 29,
};

void perf_header_init(struct perf_header *header)
{
    *header = (struct perf_header){
        .events = g_array_new(false, false, sizeof(struct perf_data_event)),
        .event_ids = g_hash_table_new(NULL, NULL),
        .build_ids =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref),
    };
}

void perf_header_clear(struct perf_header *header)
{
    for (size_t i = 0; i < header->events->len; i++)
        g_free(perf_header_event(header, i)->name);
    g_array_unref(header->events);
    g_hash_table_unref(header->event_ids);
    g_hash_table_unref(header->build_ids);
    g_free(header->host_name);
    g_free(header->release);
    g_free(header->arch);
}

void perf_header_add_event(struct perf_header *header, struct bytes attr, struct bytes ids)
{
    struct perf_data_event event = {0};
    bytes_copy(attr, 0, &event.attr, MIN(attr.size, sizeof event.attr));
    uint64_t id;
    for (size_t at = 0; bytes_copy(ids, at, &id, sizeof id); at += sizeof id)
        g_hash_table_insert(header->event_ids, GSIZE_TO_POINTER(id),
                            GUINT_TO_POINTER(header->events->len));
    g_array_append_val(header->events, event);
}

size_t perf_header_event_of(const struct perf_header *header, struct bytes record)
{
    if (header->events->len == 1)
        return 0;
    uint64_t id = perf_record_field(&perf_header_event(header, 0)->attr, record, PERF_SAMPLE_ID);
    return GPOINTER_TO_UINT(g_hash_table_lookup(header->event_ids, GSIZE_TO_POINTER(id)));
}

static void read_text(struct reader *reader, char **text)
{
    struct bytes padded = read_bytes(reader, read_unsigned(reader, 4));
    g_free(*text);
    *text = g_strndup((const char *)padded.data, padded.size);
}

static void add_build_ids(struct perf_header *header, struct bytes records)
{
    enum { ID_AT = 12, ID_ROOM = 20, PATH_AT = 36, HAS_SIZE = 1 << 15 };
    for (struct perf_event_header head; bytes_copy(records, 0, &head, sizeof head);
         records = bytes_from(records, head.size)) {
        struct bytes record = bytes_slice(records, 0, head.size);
        const char *path = bytes_string(record, PATH_AT);
        if (!path)
            return;
        size_t size = head.misc & HAS_SIZE ? MIN(record.data[ID_AT + ID_ROOM], ID_ROOM) : ID_ROOM;
        /* With no size, a shorter id was padded. Linkers make ids of 8, 16 and 20 bytes. */
        while (!(head.misc & HAS_SIZE) && size > 8 &&
               !memcmp(record.data + ID_AT + size - 4, "\0\0\0", 4))
            size -= 4;
        g_autoptr(GBytes) id = g_bytes_new(record.data + ID_AT, size);
        GBytes *earlier = g_hash_table_lookup(header->build_ids, path);
        g_hash_table_insert(header->build_ids, g_strdup(path),
                            earlier && !g_bytes_equal(earlier, id) ? g_bytes_new(NULL, 0)
                                                                   : g_bytes_ref(id));
    }
}

static void name_events(struct perf_header *header, struct reader *reader)
{
    uint64_t count = read_unsigned(reader, 4), attr_size = read_unsigned(reader, 4);
    for (size_t i = 0; i < count && i < header->events->len; i++) {
        read_bytes(reader, attr_size);
        uint64_t id_count = read_unsigned(reader, 4);
        read_text(reader, &perf_header_event(header, i)->name);
        read_bytes(reader, id_count * sizeof(uint64_t));
    }
}

void perf_header_add_feature(struct perf_header *header, uint64_t feature, struct bytes contents)
{
    struct reader reader = reader_over(contents);
    uint64_t clock[3]; /* a version and a clock, Unix time, and that clock's time */
    if (feature == FEATURE_BUILD_ID)
        add_build_ids(header, contents);
    else if (feature == FEATURE_HOSTNAME)
        read_text(&reader, &header->host_name);
    else if (feature == FEATURE_OSRELEASE)
        read_text(&reader, &header->release);
    else if (feature == FEATURE_ARCH)
        read_text(&reader, &header->arch);
    else if (feature == FEATURE_EVENT_DESC)
        name_events(header, &reader);
    else if (feature == FEATURE_CLOCK_DATA && bytes_copy(contents, 0, clock, sizeof clock))
        header->epoch_offset_ns = clock[1] - clock[2];
}

bool perf_header_take_record(struct perf_header *header, struct bytes record)
{
    struct reader reader = reader_over(record);
    uint32_t type = read_unsigned(&reader, 4), attr_size = 0;
    struct bytes body = bytes_from(record, sizeof(struct perf_event_header));
    uint64_t feature = 0;
    if (type == RECORD_ATTR &&
        bytes_copy(body, offsetof(struct perf_event_attr, size), &attr_size, 4))
        perf_header_add_event(header, bytes_slice(body, 0, attr_size), bytes_from(body, attr_size));
    else if (type == RECORD_BUILD_ID)
        add_build_ids(header, record);
    else if (type == RECORD_FEATURE && bytes_copy(body, 0, &feature, sizeof feature))
        perf_header_add_feature(header, feature, bytes_from(body, sizeof feature));
    else
        return false;
    return true;
}
