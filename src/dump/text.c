/* Prints a dump for people. */
#include <inttypes.h>
#include <string.h>

#include "dump/dump.h"
#include "dump/plain_text.h"
#include "image/identity.h"
#include "report/place.h"
#include "report/recursion.h"

enum {
    SHOWN_CYCLES = 2, /* of a recursion that is folded */
    MIN_FOLDED = 8,   /* frames; fewer are shorter to show than to explain */
    MAX_NAMES_SHOWN = 4,
};

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static const struct snapshot_thread *thread_at(const struct stack_group *group, size_t index)
{
    return group->threads->pdata[index];
}

static int compare_ids(const void *a, const void *b)
{
    pid_t left = *(const pid_t *)a, right = *(const pid_t *)b;
    return (left > right) - (left < right);
}

/* As "12, 15-20". */
static void print_ids(const struct stack_group *group, FILE *out)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(pid_t));
    for (size_t i = 0; i < group->threads->len; i++)
        g_array_append_val(ids, thread_at(group, i)->tid);
    g_array_sort(ids, compare_ids);
    const pid_t *id = (pid_t *)ids->data;
    for (size_t first = 0, last; first < ids->len; first = last + 1) {
        for (last = first; last + 1 < ids->len && id[last + 1] - 1 == id[last];)
            last++;
        fprintf(out, "%s%d", first ? ", " : "", id[first]);
        if (last > first)
            fprintf(out, "-%d", id[last]);
    }
}

static void print_names(const struct stack_group *group, FILE *out)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < group->threads->len; i++) {
        char *name = thread_at(group, i)->name;
        if (!name || !g_hash_table_add(seen, name) || g_hash_table_size(seen) > MAX_NAMES_SHOWN)
            continue;
        fputs(g_hash_table_size(seen) == 1 ? " (" : ", ", out);
        plain_print(out, name);
    }
    if (g_hash_table_size(seen))
        fputs(g_hash_table_size(seen) > MAX_NAMES_SHOWN ? ", ...)" : ")", out);
}

static void print_states(const struct stack_group *group, FILE *out)
{
    static const struct {
        char letter;
        const char *words;
    } states[] = {
        {'R', "running"}, {'S', "sleeping"}, {'D', "in uninterruptible sleep"}, {'T', "stopped"}};
    for (size_t state = 0; state < G_N_ELEMENTS(states); state++) {
        size_t count = 0;
        for (size_t i = 0; i < group->threads->len; i++)
            count += g_ascii_toupper(thread_at(group, i)->state) == states[state].letter;
        if (count == group->threads->len)
            fprintf(out, ", %s", states[state].words);
        else if (count)
            fprintf(out, ", %zu %s", count, states[state].words);
    }
}

static void print_heading(const struct stack_group *group, FILE *out)
{
    if (group->threads->len == 1)
        fputs("\nthread ", out);
    else
        fprintf(out, "\n%u threads: ", group->threads->len);
    print_ids(group, out);
    print_names(group, out);
    print_states(group, out);
    int signal = thread_at(group, 0)->signal;
    if (signal && sigabbrev_np(signal))
        fprintf(out, ", took SIG%s", sigabbrev_np(signal));
    else if (signal)
        fprintf(out, ", took signal %d", signal);
    fputc('\n', out);
}

static void print_place(const struct dump_frame *frame, FILE *out)
{
    char text[5 * PATH_MAX]; /* a byte of the path may take four */
    struct writer writer = writer_over(text, sizeof text, -1);
    const struct binary *binary = frame->binary;
    put_place(&writer, (struct frame_place){
                           .path = bytes_of_string(frame->module ? frame->module : binary->path),
                           .address = frame->lookup_address,
                           .build_id = binary->build_id,
                           .layout_sum = usp_elf_layout_sum(&binary->elf)});
    fwrite(text, 1, writer.used, out);
}

static void print_frame(size_t number, const struct dump_frame *frame, FILE *out)
{
    fprintf(out, "  #%-3zu ", number);
    if (frame->inlined || frame->interpreted)
        fprintf(out, "%14s ", frame->inlined ? "(inlined)" : "(python)");
    else
        fprintf(out, "0x%012" PRIx64 " ", frame->pc);
    plain_print(out, frame->call.function);
    if (frame->call.file) {
        fputs(" at ", out);
        plain_print(out, frame->call.file);
        if (frame->call.line)
            fprintf(out, ":%" PRIu32, frame->call.line);
    } else if (frame->binary && !frame->inlined) {
        print_place(frame, out);
    } else if (frame->module) {
        fputs(" in ", out);
        plain_print(out, frame->module);
    }
    fputs(frame->inferred && !frame->inlined ? " [inferred]\n" : "\n", out);
}

static void print_frames(const struct stack_group *group, FILE *out)
{
    for (size_t at = 0; at < group->frames->len;) {
        struct repeat repeat =
            repeat_at(group->frames->pdata, group->frames->len, at, SHOWN_CYCLES, MIN_FOLDED);
        size_t folded = repeat.length, cycle = repeat.period;
        if (folded && cycle == 1)
            fprintf(out, "  ... the same frame %zu more times\n", folded);
        else if (folded)
            fprintf(out, "  ... the same %zu frames %zu more time%s\n", cycle, folded / cycle,
                    plural(folded / cycle));
        else
            print_frame(at, group->frames->pdata[at], out);
        at += MAX(folded, 1);
    }
    if (group->cut_reason)
        fprintf(out, "  [truncated] %s\n", group->cut_reason);
}

void stack_print_text(const struct stack_dump *dump, FILE *out)
{
    const struct snapshot *snapshot = dump->snapshot;
    fprintf(out, "%spid %d (", snapshot->core ? "core of " : "", snapshot->pid);
    plain_print(out, snapshot->name);
    fprintf(out, "): %u thread%s, %u distinct stack%s\n", snapshot->threads->len,
            plural(snapshot->threads->len), dump->groups->len, plural(dump->groups->len));
    for (size_t i = 0; i < dump->groups->len; i++) {
        print_heading(dump->groups->pdata[i], out);
        print_frames(dump->groups->pdata[i], out);
    }
}
