/* The Chrome trace format, which Perfetto opens: one JSON object an event, its stack in its
 * arguments. The format can't share a stack between events in a way that Perfetto reads.
 */
#include "profile/text.h"
#include "profile/trace.h"

/* Viewers give up at about twice this. From here on, a stack is written only at its first use. */
enum { STACK_TEXT_BUDGET = 1 << 30 };

struct chrome {
    const struct profile *profile;
    GString *out;
    char **stack_texts; /* by stack id, once it has been written */
    bool is_first;
};

static void start_event(struct chrome *chrome, const char *phase, const char *name,
                        const struct profile_origin *origin)
{
    GString *out = chrome->out;
    g_string_append(out, chrome->is_first ? "\n{\"ph\":\"" : ",\n{\"ph\":\"");
    chrome->is_first = false;
    g_string_append(g_string_append(out, phase), "\",\"name\":");
    text_append_json(out, name);
    text_append_integer(g_string_append(out, ",\"pid\":"), origin->pid);
    text_append_integer(g_string_append(out, ",\"tid\":"), origin->tid);
}

static void add_name(struct chrome *chrome, const char *kind, const struct profile_origin *origin,
                     uint32_t name)
{
    if (!name)
        return;
    start_event(chrome, "M", kind, origin);
    g_string_append(chrome->out, ",\"args\":{\"name\":");
    text_append_json(chrome->out, profile_string(chrome->profile, name));
    g_string_append(chrome->out, "}}");
}

static char *stack_text(const struct profile *profile, uint32_t id)
{
    GString *text = g_string_new("[");
    g_autoptr(GString) label = g_string_new(NULL);
    struct profile_stack stack = profile_stack(profile, id);
    for (size_t i = 0; i < stack.depth; i++) {
        const struct profile_frame *frame = profile_frame(profile, stack.frames[i]);
        g_string_assign(label, profile_string(profile, frame->function));
        if (frame->kind == FRAME_KERNEL)
            g_string_append(label, "_[k]");
        if (frame->file && frame->line)
            g_string_append_printf(label, " (%s:%u)",
                                   text_basename(profile_string(profile, frame->file)),
                                   frame->line);
        text_append_json(g_string_append(text, i ? "," : ""), label->str);
    }
    return g_string_free(g_string_append_c(text, ']'), false);
}

/* Viewers merge the arguments of a span's two ends, so those of its end have a `prefix`. */
static void add_stack(struct chrome *chrome, const char *prefix, uint32_t stack,
                      uint32_t cut_reason)
{
    GString *out = chrome->out;
    g_string_append(g_string_append(g_string_append(out, ",\"args\":{\""), prefix), "stack_id\":");
    text_append_integer(out, stack);
    char **text = &chrome->stack_texts[stack];
    if (!*text || out->len < STACK_TEXT_BUDGET) {
        *text = *text ? *text : stack_text(chrome->profile, stack);
        g_string_append(g_string_append(g_string_append(out, ",\""), prefix), "stack\":");
        g_string_append(out, *text);
    }
    if (cut_reason) {
        g_string_append_printf(out, ",\"%struncated\":", prefix);
        text_append_json(out, profile_string(chrome->profile, cut_reason));
    }
}

static void add_event(struct chrome *chrome, const struct profile_event *event)
{
    static const char *const phases[] = {
        [PROFILE_BEGIN] = "B", [PROFILE_END] = "E", [PROFILE_INSTANT] = "i"};
    GString *out = chrome->out;
    start_event(chrome, phases[event->phase], profile_string(chrome->profile, event->name),
                profile_origin(chrome->profile, event->origin));
    /* Microseconds. The leading 1 keeps the fraction's zeros, and becomes the point. */
    text_append_integer(g_string_append(out, ",\"ts\":"), event->time_ns / 1000);
    text_append_integer(out, 1000 + event->time_ns % 1000);
    out->str[out->len - 4] = '.';
    if (event->phase == PROFILE_INSTANT)
        g_string_append(out, ",\"s\":\"t\"");
    add_stack(chrome, event->phase == PROFILE_END ? "end_" : "", event->stack, event->cut_reason);
}

/* A sample is a moment, named after its leaf. */
static void add_sample(struct chrome *chrome, const struct profile_sample *sample)
{
    const struct profile *profile = chrome->profile;
    struct profile_stack stack = profile_stack(profile, sample->stack);
    add_event(chrome,
              &(struct profile_event){
                  .time_ns = profile->timed ? sample->time_ns : 0,
                  .name = stack.depth ? profile_frame(profile, stack.frames[0])->function : 0,
                  .stack = sample->stack,
                  .origin = sample->origin,
                  .cut_reason = sample->cut_reason,
                  .phase = PROFILE_INSTANT,
              });
    text_append_integer(g_string_append(chrome->out, ",\"count\":"), sample->count);
    text_append_integer(g_string_append(chrome->out, ",\"weight\":"), sample->weight);
}

void trace_write_chrome(const struct profile *profile, GString *out)
{
    uint32_t stack_count = interner_count(profile->stacks);
    g_autofree char **stack_texts = g_new0(char *, stack_count);
    struct chrome chrome = {profile, out, stack_texts, true};
    g_string_append(out, "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    for (uint32_t id = 1; id < interner_count(profile->origins); id++) {
        const struct profile_origin *origin = profile_origin(profile, id);
        add_name(&chrome, "process_name", origin, origin->process);
        add_name(&chrome, "thread_name", origin, origin->thread);
    }
    for (size_t i = 0; i < (profile->events->len ? profile->events : profile->samples)->len; i++) {
        if (profile->events->len)
            add_event(&chrome, &g_array_index(profile->events, struct profile_event, i));
        else
            add_sample(&chrome, profile_sample(profile, i));
        g_string_append(out, "}}");
    }
    text_append_integer(g_string_append(out, "\n],\"otherData\":{\"lost\":"), profile->lost);
    if (out->len >= STACK_TEXT_BUDGET)
        g_string_append(out, ",\"stacks\":\"past 1 GiB, a repeated stack has only its stack_id\"");
    g_string_append(out, ",\"notes\":[");
    for (size_t i = 0; i < profile->notes->len; i++)
        text_append_json(g_string_append(out, i ? "," : ""),
                         profile_string(profile, g_array_index(profile->notes, uint32_t, i)));
    g_string_append(out, "]}}\n");
    for (uint32_t id = 0; id < stack_count; id++)
        g_free(stack_texts[id]);
}
