/* What the pprof reader and writer share. pprof.proto has the messages. */
#pragma once

#include "pprof.pb-c.h"
#include "profile/profile.h"

enum { PPROF_VERSION = 2 }; /* of our extras. A file states the lowest that can read it. */

/* The labels that carry a sample's own fields. */
enum pprof_key {
    PPROF_PROCESS,
    PPROF_THREAD,
    PPROF_PID,
    PPROF_TID,
    PPROF_TRUNCATED, /* its text is the reason */
    PPROF_OFF_CPU,
    PPROF_BASELINE, /* pprof's own mark of a comparison's earlier side, whose values are negated */
    PPROF_OTHER_KEY,
};

static const char *const pprof_key_names[PPROF_OTHER_KEY] = {
    "process", "thread", "pid", "tid", "truncated", "off_cpu", "pprof::base",
};

static inline enum pprof_key pprof_key_named(const char *name)
{
    enum pprof_key key = 0;
    while (key < PPROF_OTHER_KEY && !g_str_equal(name, pprof_key_names[key]))
        key++;
    return key;
}

static inline void pprof_append_message(GString *out, const ProtobufCMessage *message)
{
    size_t start = out->len;
    g_string_set_size(out, start + protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, (uint8_t *)out->str + start);
}
