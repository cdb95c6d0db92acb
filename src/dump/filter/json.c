/* A crash report's frame gains `source`. A dump's is replaced by one frame for each inlined call.
 */
#include "dump/filter/json.h"

#include <glib.h>
#include <stdlib.h>

#include "dump/json.h"
#include "report/crash.h"
#include "symbols/demangle.h"

static const char *text_of(const json_t *frame, const char *key)
{
    const char *text = json_string_value(json_object_get(frame, key));
    return text ? text : "";
}

static bool has_flag(const json_t *frame, const char *key)
{
    return json_is_true(json_object_get(frame, key));
}

/* `back` is how far before the frame's `address` to look. */
static int look_up(struct filter_modules *modules, const json_t *frame, unsigned back,
                   struct unspool_location *chain)
{
    struct logged_frame logged = {
        .path = text_of(frame, "module"),
        .build_id = text_of(frame, "build_id"),
        .layout_sum = strtoul(text_of(frame, "layout"), NULL, 16),
        .address = strtoull(text_of(frame, "address"), NULL, 16) - back,
        .symbol = text_of(frame, "symbol"),
        .offset = json_integer_value(json_object_get(frame, "offset")),
    };
    bool has_place = *logged.path && *text_of(frame, "address");
    return has_place ? filter_modules_lookup(modules, logged, chain) : 0;
}

static void name_crash_frames(struct filter_modules *modules, json_t *thread)
{
    size_t index;
    json_t *frame;
    json_array_foreach(json_object_get(thread, "frames"), index, frame)
    {
        struct unspool_location chain[SYMBOLS_MAX_CHAIN];
        int length = look_up(modules, frame, 0, chain);
        const char *symbol = text_of(frame, "symbol");
        g_autofree char *plain = length ? NULL : usp_demangle(symbol);
        if (!length && *symbol && !json_object_get(frame, "source"))
            chain[length++] = (struct unspool_location){.function = plain ? plain : symbol};
        json_auto_t *calls = json_array();
        for (int i = 0; i < length; i++)
            json_array_append_new(calls, call_json(&chain[i], i + 1 < length));
        if (length)
            json_object_set(frame, "source", calls);
    }
}

static void name_dump_frames(struct filter_modules *modules, json_t *stack)
{
    json_t *frames = json_object_get(stack, "frames"), *frame;
    json_auto_t *named = json_array();
    size_t index;
    json_array_foreach(frames, index, frame)
    {
        /* A signal trampoline is known by its caller, which was interrupted. */
        bool is_exact = has_flag(frame, "interrupted") ||
                        has_flag(json_array_get(frames, index + 1), "interrupted");
        bool has_source = *text_of(frame, "file") || has_flag(frame, "inlined") ||
                          has_flag(json_array_get(frames, index - 1), "inlined");
        struct unspool_location chain[SYMBOLS_MAX_CHAIN];
        int length = has_source ? 0 : look_up(modules, frame, !is_exact, chain);
        for (int i = 0; i < MAX(length, 1); i++) {
            json_t *copy = json_copy(frame);
            if (length && !chain[i].function)
                chain[i].function = text_of(frame, "function");
            if (length)
                stack_json_set_call(copy, &chain[i], i + 1 < length);
            json_array_append_new(named, copy);
        }
    }
    if (json_is_array(frames))
        json_object_set(stack, "frames", named);
}

struct form {
    const char *start, *stacks_key;
    void (*name_frames)(struct filter_modules *modules, json_t *stack);
};

static const struct form crash_form = {CRASH_JSON_START, "threads", name_crash_frames};
static const struct form dump_form = {STACK_JSON_START, "stacks", name_dump_frames};

/* The object begins at `start`, which may be NULL. The text around it is copied. */
static bool filter_object(struct filter_modules *modules, const struct form *form, const char *text,
                          size_t size, const char *start, FILE *out)
{
    if (!start)
        return false;
    json_error_t position;
    json_auto_t *root = json_loadb(start, text + size - start, JSON_DISABLE_EOF_CHECK, &position);
    json_t *stacks = json_object_get(root, form->stacks_key);
    if (!json_is_array(stacks) ||
        (form == &crash_form && json_integer_value(json_object_get(root, "unspool_crash")) != 1))
        return false;
    for (size_t i = 0; i < json_array_size(stacks); i++)
        form->name_frames(modules, json_array_get(stacks, i));
    form->name_frames(modules, json_object_get(root, "thrown"));
    const char *rest = start + position.position;
    fwrite(text, 1, start - text, out);
    json_dumpf(root, out, memchr(start, '\n', rest - start) ? JSON_INDENT(2) : JSON_COMPACT);
    fwrite(rest, 1, text + size - rest, out);
    return true;
}

bool filter_json_reformatted(struct filter_modules *modules, const char *text, size_t size,
                             FILE *out)
{
    static const char key[] = "\"unspool_crash\"";
    return memmem(text, size, key, strlen(key)) &&
           filter_object(modules, &crash_form, text, size, memchr(text, '{', size), out);
}

bool filter_json(struct filter_modules *modules, const char *line, size_t size, FILE *out)
{
    const struct form *forms[] = {&crash_form, &dump_form};
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        const char *start = memmem(line, size, forms[i]->start, strlen(forms[i]->start));
        if (filter_object(modules, forms[i], line, size, start, out))
            return true;
    }
    return filter_json_reformatted(modules, line, size, out);
}
