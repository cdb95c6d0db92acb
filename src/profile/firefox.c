/* The Firefox Profiler's processed format, version 56, which its later releases upgrade.
 *
 * Strings are shared: the profile's own, then "[truncated]", then each module's short name. Every
 * other table belongs to one thread, and is written column by column. Here a table is an interner
 * of int64_t rows, with -1 for null.
 */
#include "profile/codecs.h"
#include "profile/paths.h"
#include "profile/text.h"

enum { NONE = -1 };

/* Categories are the kinds of frame, then one more: the format needs a grey one. */
enum { OTHER_CATEGORY = FRAME_KIND_COUNT };
static const char *const categories[][2] = {
    {"Program", "orange"},    {"Library", "yellow"}, {"Kernel", "blue"},
    {"Interpreted", "green"}, {"JIT", "purple"},     {"Other", "grey"},
};

struct thread_tables {
    const struct profile *profile;
    struct interner *resources; /* name, library */
    struct interner *functions; /* name, file, resource */
    struct interner *frames;    /* function, line, category */
    struct interner *stacks;    /* frame, prefix */
};

#define ADD_ROW(table, ...) \
    interner_add(table, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static int64_t add_frame(struct thread_tables *tables, const struct profile_frame *frame)
{
    int64_t resource = NONE;
    if (frame->module)
        resource =
            ADD_ROW(tables->resources, interner_count(tables->profile->strings) + frame->module,
                    frame->module - 1);
    int64_t function = ADD_ROW(tables->functions, frame->function,
                               frame->file ? (int64_t)frame->file : NONE, resource);
    return ADD_ROW(tables->frames, function, frame->line ? (int64_t)frame->line : NONE,
                   frame->kind);
}

/* `known` remembers, by our id, each frame that this thread has seen. */
static int64_t add_stack(struct thread_tables *tables, const struct profile_sample *sample,
                         GHashTable *known)
{
    const struct profile *profile = tables->profile;
    int64_t prefix = NONE;
    if (sample->cut_reason) {
        struct profile_frame mark = {.function = interner_count(profile->strings),
                                     .kind = OTHER_CATEGORY};
        prefix = ADD_ROW(tables->stacks, add_frame(tables, &mark), prefix);
    }
    struct profile_stack stack = profile_stack(profile, sample->stack);
    for (size_t i = stack.depth; i-- > 0;) {
        void *key = GUINT_TO_POINTER(stack.frames[i]), *frame;
        if (!g_hash_table_lookup_extended(known, key, NULL, &frame)) {
            frame = GSIZE_TO_POINTER(add_frame(tables, profile_frame(profile, stack.frames[i])));
            g_hash_table_insert(known, key, frame);
        }
        prefix = ADD_ROW(tables->stacks, GPOINTER_TO_SIZE(frame), prefix);
    }
    return prefix;
}

static void append_cell(GString *out, size_t row, int64_t value, const char *none)
{
    if (row)
        g_string_append_c(out, ',');
    if (value == NONE)
        g_string_append(out, none);
    else
        text_append_integer(out, value);
}

struct column {
    const char *name;
    int index;        /* in the row, or NONE if every cell is `none` */
    const char *none; /* how NONE is written */
};

static void append_table(GString *out, const char *name, const struct interner *table,
                         const struct column *columns)
{
    g_string_append_printf(out, ",\"%s\":{\"length\":%u", name, interner_count(table));
    for (const struct column *column = columns; column->name; column++) {
        g_string_append_printf(out, ",\"%s\":[", column->name);
        for (uint32_t id = 0; id < interner_count(table); id++) {
            const int64_t *row = interner_value(table, id);
            append_cell(out, id, column->index == NONE ? NONE : row[column->index], column->none);
        }
        g_string_append_c(out, ']');
    }
    g_string_append_c(out, '}');
}

static void append_tables(GString *out, const struct thread_tables *tables)
{
    static const struct column resources[] = {
        {"name", 0, ""}, {"lib", 1, ""}, {"host", NONE, "null"}, {"type", NONE, "1"}, {0}};
    static const struct column functions[] = {{"name", 0, ""},
                                              {"fileName", 1, "null"},
                                              {"resource", 2, "-1"},
                                              {"isJS", NONE, "false"},
                                              {"relevantForJS", NONE, "false"},
                                              {"lineNumber", NONE, "null"},
                                              {"columnNumber", NONE, "null"},
                                              {0}};
    static const struct column frames[] = {{"func", 0, ""},
                                           {"line", 1, "null"},
                                           {"category", 2, ""},
                                           {"subcategory", NONE, "0"},
                                           {"address", NONE, "-1"},
                                           {"inlineDepth", NONE, "0"},
                                           {"nativeSymbol", NONE, "null"},
                                           {"innerWindowID", NONE, "0"},
                                           {"column", NONE, "null"},
                                           {0}};
    static const struct column stacks[] = {{"frame", 0, ""}, {"prefix", 1, "null"}, {0}};
    append_table(out, "resourceTable", tables->resources, resources);
    append_table(out, "funcTable", tables->functions, functions);
    append_table(out, "frameTable", tables->frames, frames);
    append_table(out, "stackTable", tables->stacks, stacks);
    g_string_append(out,
                    ",\"nativeSymbols\":{\"length\":0,\"libIndex\":[],\"address\":[],\"name\":[],"
                    "\"functionSize\":[]},\"markers\":{\"length\":0,\"data\":[],\"name\":[],"
                    "\"startTime\":[],\"endTime\":[],\"phase\":[],\"category\":[]}");
}

static void append_stacks(GString *out, struct thread_tables *tables, const GPtrArray *samples)
{
    g_autoptr(GHashTable) known_frames = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) known_stacks = g_hash_table_new(NULL, NULL);
    g_string_append(out, "\"stack\":[");
    for (guint i = 0; i < samples->len; i++) {
        const struct profile_sample *sample = samples->pdata[i];
        void *key = GSIZE_TO_POINTER(2 * (gsize)sample->stack + !sample->cut_reason), *stack;
        if (!g_hash_table_lookup_extended(known_stacks, key, NULL, &stack)) {
            stack = GSIZE_TO_POINTER(add_stack(tables, sample, known_frames));
            g_hash_table_insert(known_stacks, key, stack);
        }
        append_cell(out, i, GPOINTER_TO_SIZE(stack), "null");
    }
    g_string_append_c(out, ']');
}

/* Times are in milliseconds, which an exponent gives us without any floating point. */
static void append_samples(GString *out, struct thread_tables *tables, const GPtrArray *samples,
                           bool by_count)
{
    const struct profile *profile = tables->profile;
    bool by_time = !by_count && profile_weighs_time(profile);
    bool by_bytes = !by_count && g_str_equal(profile_string(profile, profile->unit), "bytes");
    g_string_append_printf(out, ",\"samples\":{\"length\":%u,\"weightType\":\"%s\",", samples->len,
                           by_time    ? "tracing-ms"
                           : by_bytes ? "bytes"
                                      : "samples");
    append_stacks(out, tables, samples);
    g_string_append(out, ",\"time\":[");
    for (guint i = 0; i < samples->len; i++) {
        const struct profile_sample *sample = samples->pdata[i];
        append_cell(out, i, profile->timed ? sample->time_ns / 1000 : i, "");
        g_string_append(out, profile->timed ? "e-3" : "");
    }
    g_string_append(out, "],\"weight\":[");
    for (guint i = 0; i < samples->len; i++) {
        const struct profile_sample *sample = samples->pdata[i];
        append_cell(out, i, by_count ? sample->count : sample->weight, "");
        g_string_append(out, by_time ? "e-6" : "");
    }
    if (profile->timed && profile_weighs_time(profile)) {
        g_string_append(out, "],\"threadCPUDelta\":[");
        for (guint i = 0; i < samples->len; i++) {
            const struct profile_sample *sample = samples->pdata[i];
            append_cell(out, i, sample->off_cpu ? 0 : sample->weight, "");
        }
    }
    g_string_append(out, "]}");
}

static void append_thread(GString *out, const struct profile *profile, GPtrArray *samples,
                          bool by_count)
{
    g_ptr_array_sort(samples, profile_order_by_time);
    const struct profile_sample *last = samples->pdata[samples->len - 1];
    const struct profile_origin *origin = profile_origin(profile, last->origin);
    g_string_append(out, "{\"name\":");
    text_append_json(out,
                     profile_string(profile, origin->thread ? origin->thread : origin->process));
    g_string_append(out, ",\"processName\":");
    text_append_json(out, profile_string(profile, origin->process));
    /* The viewer tells processes apart by these, so they must differ even where ours are unknown.
     */
    g_string_append_printf(out, ",\"pid\":\"%u", origin->pid);
    if (!origin->pid)
        g_string_append_printf(out, ".%u", origin->process);
    g_string_append_printf(out,
                           "\",\"tid\":%u,\"isMainThread\":%s,\"processType\":\"default\","
                           "\"processStartupTime\":0,\"processShutdownTime\":null,"
                           "\"registerTime\":0,\"unregisterTime\":null,\"pausedRanges\":[]",
                           origin->tid, origin->pid == origin->tid ? "true" : "false");

    g_autoptr(Interner) resources = interner_new();
    g_autoptr(Interner) functions = interner_new();
    g_autoptr(Interner) frames = interner_new();
    g_autoptr(Interner) stacks = interner_new();
    struct thread_tables tables = {profile, resources, functions, frames, stacks};
    append_samples(out, &tables, samples, by_count);
    append_tables(out, &tables);
    g_string_append_c(out, '}');
}

static void append_threads(GString *out, const struct profile *profile)
{
    g_autoptr(Interner) keys = interner_new();
    g_autoptr(GPtrArray) threads =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (guint i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        const struct profile_origin *origin = profile_origin(profile, sample->origin);
        uint32_t thread = ADD_ROW(keys, origin->pid, origin->tid, origin->process);
        if (thread == threads->len)
            g_ptr_array_add(threads, g_ptr_array_new());
        g_ptr_array_add(threads->pdata[thread], (void *)sample);
    }
    bool by_count = profile_weighs_evenly(profile);
    g_string_append(out, ",\"threads\":[");
    for (guint i = 0; i < threads->len; i++)
        append_thread(g_string_append(out, i ? "," : ""), profile, threads->pdata[i], by_count);
    g_string_append_c(out, ']');
}

static void append_meta(GString *out, const struct profile *profile)
{
    bool has_interval = profile->timed && profile->period && profile_weighs_time(profile);
    g_string_append_printf(out,
                           "\"meta\":{\"version\":31,\"preprocessedProfileVersion\":56,"
                           "\"interval\":%.6f,\"startTime\":%.3f,\"processType\":0,\"stackwalk\":1,"
                           "\"symbolicated\":true,\"usesOnlyOneStackType\":true,"
                           "\"sourceCodeIsNotOnSearchfox\":true,\"markerSchema\":[],\"product\":",
                           has_interval ? profile->period / 1e6 : 1, profile->start_ns / 1e6);
    text_append_json(out, profile->title ? profile_string(profile, profile->title) : "unspool");
    g_string_append(out, ",\"sampleUnits\":{\"time\":\"ms\",\"eventDelay\":\"ms\","
                         "\"threadCPUDelta\":\"ns\"},\"categories\":[");
    for (size_t i = 0; i < G_N_ELEMENTS(categories); i++)
        g_string_append_printf(out,
                               "%s{\"name\":\"%s\",\"color\":\"%s\",\"subcategories\":[\"Other\"]}",
                               i ? "," : "", categories[i][0], categories[i][1]);
    g_string_append(out, "]}");
}

static void append_libraries(GString *out, const struct profile *profile)
{
    g_string_append(out, ",\"libs\":[");
    for (uint32_t id = 1; id < interner_count(profile->modules); id++) {
        const struct profile_module *module = profile_module(profile, id);
        const char *path = profile_string(profile, module->path);
        g_string_append(out, id > 1 ? ",{" : "{");
        text_append_json(g_string_append(out, "\"arch\":\"\",\"breakpadId\":\"\",\"path\":"), path);
        text_append_json(g_string_append(out, ",\"debugPath\":"), path);
        text_append_json(g_string_append(out, ",\"name\":"), text_basename(path));
        text_append_json(g_string_append(out, ",\"debugName\":"), text_basename(path));
        text_append_json(g_string_append(out, ",\"codeId\":"),
                         profile_string(profile, module->build_id));
        g_string_append_c(out, '}');
    }
    g_string_append_c(out, ']');
}

void firefox_write(const struct profile *profile, GString *out)
{
    append_meta(g_string_append_c(out, '{'), profile);
    append_libraries(out, profile);
    append_threads(out, profile);
    g_string_append(out, ",\"shared\":{\"stringArray\":[");
    for (uint32_t id = 0; id < interner_count(profile->strings); id++) {
        text_append_json(out, profile_string(profile, id));
        g_string_append_c(out, ',');
    }
    text_append_json(out, TRUNCATED_NAME);
    for (uint32_t id = 1; id < interner_count(profile->modules); id++)
        text_append_json(g_string_append_c(out, ','),
                         text_basename(profile_string(profile, profile_module(profile, id)->path)));
    g_string_append(out, "]}}\n");
}
