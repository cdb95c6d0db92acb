/* Prints a dump for people. */
#include <inttypes.h>
#include <string.h>

#include "dump/dump.h"
#include "dump/plain_text.h"
#include "image/identity.h"
#include "report/place.h"
#include "report/recursion.h"
#include "target/syscalls/syscalls.h"

enum {
    SHOWN_CYCLES = 2, /* of a recursion that is folded */
    MIN_FOLDED = 8,   /* frames; fewer are shorter to show than to explain */
    MAX_NAMES_SHOWN = 4,
    MAX_TASK_RANGES = 8,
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
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* As "12, 15-20". Sorts the array, which holds uint64_t. */
static void print_ranges(GArray *ids, size_t most, FILE *out)
{
    g_array_sort(ids, compare_ids);
    const uint64_t *id = (uint64_t *)ids->data;
    size_t first = 0;
    for (size_t last; first < ids->len && most-- > 0; first = last + 1) {
        for (last = first; last + 1 < ids->len && id[last + 1] - 1 == id[last];)
            last++;
        fprintf(out, "%s%" PRIu64, first ? ", " : "", id[first]);
        if (last > first)
            fprintf(out, "-%" PRIu64, id[last]);
    }
    fputs(first < ids->len ? ", ..." : "", out);
}

static void print_ids(const GPtrArray *threads, FILE *out)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    for (size_t i = 0; i < threads->len; i++)
        g_array_append_vals(ids, &(uint64_t){((struct snapshot_thread *)threads->pdata[i])->tid},
                            1);
    print_ranges(ids, SIZE_MAX, out);
}

/* The first few that differ, in brackets. Some may be NULL. */
static void print_some_names(const GPtrArray *names, FILE *out)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < names->len; i++) {
        char *name = names->pdata[i];
        if (!name || !g_hash_table_add(seen, name) || g_hash_table_size(seen) > MAX_NAMES_SHOWN)
            continue;
        fputs(g_hash_table_size(seen) == 1 ? " (" : ", ", out);
        plain_print(out, name);
    }
    if (g_hash_table_size(seen))
        fputs(g_hash_table_size(seen) > MAX_NAMES_SHOWN ? ", ...)" : ")", out);
}

static void print_names(const struct stack_group *group, FILE *out)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < group->threads->len; i++)
        g_ptr_array_add(names, thread_at(group, i)->name);
    print_some_names(names, out);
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

static void print_heading(const struct stack_group *group, uint16_t machine, FILE *out)
{
    if (group->threads->len == 1)
        fputs("\nthread ", out);
    else
        fprintf(out, "\n%u threads: ", group->threads->len);
    print_ids(group->threads, out);
    print_names(group, out);
    print_states(group, out);
    int64_t call = thread_at(group, 0)->call.number;
    if (syscall_name(machine, call))
        fprintf(out, ", in %s()", syscall_name(machine, call));
    else if (call >= 0)
        fprintf(out, ", in system call %" PRId64, call);
    int signal = thread_at(group, 0)->signal;
    if (signal && sigabbrev_np(signal))
        fprintf(out, ", took SIG%s", sigabbrev_np(signal));
    else if (signal)
        fprintf(out, ", took signal %d", signal);
    fputc('\n', out);
}

static void print_thread(const struct snapshot_thread *thread, FILE *out)
{
    fprintf(out, "thread %d", thread->tid);
    if (thread->name) {
        fputs(" (", out);
        plain_print(out, thread->name);
        fputc(')', out);
    }
}

/* What follows "waits for". */
static void print_awaited(const struct lock_wait *wait, FILE *out)
{
    if (wait->kind == LOCK_JOIN) {
        fputs("the end of ", out);
    } else {
        fprintf(out, "%s 0x%" PRIx64, lock_kind_name(wait->kind), wait->address);
        if (wait->name) {
            fputs(" (", out);
            plain_print(out, wait->name);
            fputc(')', out);
        }
        fputs(wait->owner_id ? ", held by " : ", which records no owner", out);
    }
    if (wait->owner)
        print_thread(wait->owner, out);
    else if (wait->owner_id)
        fprintf(out, "thread %d, which has ended or is another process's", wait->owner_id);
}

/* A line for each lock that the group's threads wait for, and for each thread that others await. */
static void print_locks(const struct locks *locks, const struct stack_group *group, FILE *out)
{
    g_autoptr(GHashTable) by_address = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) queues = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (size_t i = 0; i < group->threads->len; i++) {
        const struct lock_wait *wait = g_hash_table_lookup(locks->waits, thread_at(group, i));
        if (!wait)
            continue;
        GPtrArray *queue = g_hash_table_lookup(by_address, GSIZE_TO_POINTER(wait->address));
        if (!queue) {
            g_ptr_array_add(queues, queue = g_ptr_array_new());
            g_hash_table_insert(by_address, GSIZE_TO_POINTER(wait->address), queue);
        }
        g_ptr_array_add(queue, group->threads->pdata[i]);
    }
    for (size_t i = 0; i < queues->len; i++) {
        const GPtrArray *queue = queues->pdata[i];
        fputs("  ", out);
        if (queue->len > 1 && queue->len == group->threads->len)
            fputs("all", out);
        else
            print_ids(queue, out);
        fputs(queue->len == 1 ? " waits for " : " wait for ", out);
        print_awaited(g_hash_table_lookup(locks->waits, queue->pdata[0]), out);
        fputc('\n', out);
    }
    for (size_t i = 0; i < group->threads->len; i++) {
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(locks->waiters, thread_at(group, i)));
        if (count)
            fprintf(out, "  %d holds up %zu thread%s\n", thread_at(group, i)->tid, count,
                    plural(count));
    }
}

static void print_deadlock(const GPtrArray *cycle, FILE *out)
{
    fprintf(out, "\ndeadlock of %u thread%s:\n", cycle->len, plural(cycle->len));
    for (size_t i = 0; i < cycle->len; i++) {
        const struct lock_wait *wait = cycle->pdata[i];
        fputs("  ", out);
        print_thread(wait->waiter, out);
        fputs(" waits for ", out);
        print_awaited(wait, out);
        fputc('\n', out);
    }
}

static void print_kernel_stack(char **names, FILE *out)
{
    for (; names && *names; names++) {
        fprintf(out, "%21s ", "(kernel)");
        plain_print(out, *names);
        fputc('\n', out);
    }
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

static void print_call(const struct dump_frame *frame, FILE *out)
{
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
    if (frame->runtime && frame->pc && frame->tier == TIER_INTERPRETED)
        fputs(" [interpreted]", out);
    if (frame->approximate)
        fputs(" [approximate]", out);
    fputs(frame->inferred && !frame->inlined ? " [inferred]\n" : "\n", out);
}

static void print_frame(size_t number, const struct dump_frame *frame, FILE *out)
{
    fprintf(out, "  #%-3zu ", number);
    const char *label = frame->inlined ? "inlined" : frame->runtime;
    if (frame->inlined || frame->interpreted)
        fprintf(out, "%*s%s) ", 13 - (int)strlen(label), "(", label);
    else
        fprintf(out, "0x%012" PRIx64 " ", frame->pc);
    print_call(frame, out);
}

static void print_frames(const GPtrArray *frames, const char *cut_reason, FILE *out)
{
    for (size_t at = 0; at < frames->len;) {
        struct repeat repeat = repeat_at(frames->pdata, frames->len, at, SHOWN_CYCLES, MIN_FOLDED);
        size_t folded = repeat.length, cycle = repeat.period;
        if (folded && cycle == 1)
            fprintf(out, "  ... the same frame %zu more times\n", folded);
        else if (folded)
            fprintf(out, "  ... the same %zu frames %zu more time%s\n", cycle, folded / cycle,
                    plural(folded / cycle));
        else
            print_frame(at, frames->pdata[at], out);
        at += MAX(folded, 1);
    }
    if (cut_reason)
        fprintf(out, "  [truncated] %s\n", cut_reason);
}

static void print_tasks(const struct task_group *group, FILE *out)
{
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < group->tasks->len; i++) {
        const struct dump_task *task = &g_array_index(group->tasks, struct dump_task, i);
        g_array_append_vals(ids, &task->id, task->id != 0);
        g_ptr_array_add(names, task->name);
    }
    fprintf(out, "\n%u %s%s%s", group->tasks->len, group->kind, plural(group->tasks->len),
            ids->len ? ": " : "");
    print_ranges(ids, MAX_TASK_RANGES, out);
    print_some_names(names, out);
    fputs(", ", out);
    plain_print(out, group->state);
    fputc('\n', out);
    print_frames(group->frames, group->cut_reason, out);
    if (group->creator) {
        fputs("  created by ", out);
        print_call(group->creator, out);
    }
}

void stack_print_text(const struct stack_dump *dump, FILE *out)
{
    const struct snapshot *snapshot = dump->snapshot;
    fprintf(out, "%spid %d (", snapshot->core ? "core of " : "", snapshot->pid);
    plain_print(out, snapshot->name);
    fprintf(out, "): %u thread%s, %u distinct stack%s\n", snapshot->threads->len,
            plural(snapshot->threads->len), dump->groups->len, plural(dump->groups->len));
    for (size_t i = 0; i < dump->locks->deadlocks->len; i++)
        print_deadlock(dump->locks->deadlocks->pdata[i], out);
    for (size_t i = 0; i < dump->groups->len; i++) {
        const struct stack_group *group = dump->groups->pdata[i];
        print_heading(group, snapshot->layout->machine, out);
        print_locks(dump->locks, group, out);
        print_kernel_stack(thread_at(group, 0)->kernel_stack, out);
        print_frames(group->frames, group->cut_reason, out);
    }
    for (size_t i = 0; i < dump->task_groups->len; i++)
        print_tasks(dump->task_groups->pdata[i], out);
}
