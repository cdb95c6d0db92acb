/* Feeds saved reports from standard input to a recorder, and prints each profile's samples.
 *
 * A line is a time, a verb, a pid, a tid and the verb's arguments. Addresses are in hex. The host
 * knows nothing but the names of threads that "known" lines give, and the one x86-64 binary.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "record/recorder.h"

enum { MOST_WORDS = 32, STACK_ADDRESS = 0x7000 };

static struct binary *binary;
static GHashTable *known_names;

static void map(struct host *host, struct layout *layout, const struct mapped_file *file)
{
    (void)host;
    layout_map(layout, file, file->inode ? binary : NULL);
}

static char *thread_name(struct host *host, pid_t tid)
{
    (void)host;
    return g_strdup(g_hash_table_lookup(known_names, GINT_TO_POINTER(tid)));
}

static const char *kernel_name(struct host *host, uint64_t address, const char **problem)
{
    (void)host, (void)problem;
    return address < 0x100 ? "schedule" : "do_syscall";
}

static void print_profile(struct profile *profile)
{
    printf("profile of %" PRIu64 " ns, %" PRIu64 " lost\n", profile->duration_ns, profile->lost);
    for (size_t i = 0; i < profile->samples->len; i++) {
        const struct profile_sample *sample = profile_sample(profile, i);
        const struct profile_origin *origin = profile_origin(profile, sample->origin);
        printf("%" PRIu64 " %s %" PRIu64 " %u/%u %s/%s:", sample->time_ns,
               sample->off_cpu ? "off" : "on", sample->weight, origin->pid, origin->tid,
               profile_string(profile, origin->process), profile_string(profile, origin->thread));
        struct profile_stack stack = profile_stack(profile, sample->stack);
        for (size_t level = 0; level < stack.depth; level++)
            printf(" %s",
                   profile_string(profile, profile_frame(profile, stack.frames[level])->function));
        printf(sample->cut_reason ? " (%s)\n" : "%s\n",
               profile_string(profile, sample->cut_reason));
    }
    for (size_t i = 0; i < profile->notes->len; i++)
        printf("note: %s\n", profile_string(profile, g_array_index(profile->notes, uint32_t, i)));
    profile_free(profile);
}

/* The words are a pc and then the stack's contents. A thread that blocks is in the kernel. */
static void replay_sample(struct recorder *recorder, struct sample sample, char **words)
{
    static const uint64_t kernel_frames[] = {0x10, 0x200};
    uint64_t stack[MOST_WORDS];
    size_t count = 0;
    for (; words[count + 1] && count < MOST_WORDS; count++)
        stack[count] = strtoull(words[count + 1], NULL, 16);
    struct registers registers = {0};
    register_set(&registers, usp_x86_64.pc, strtoull(words[0], NULL, 16));
    register_set(&registers, usp_x86_64.sp, STACK_ADDRESS);
    register_set(&registers, usp_x86_64.fp, 0);
    struct memory memory = {.stack = {(const uint8_t *)stack, count * sizeof *stack},
                            .stack_address = STACK_ADDRESS};
    sample.user = USER_STACK_RAW;
    sample.registers = &registers;
    sample.memory = &memory;
    sample.kernel_frames = kernel_frames;
    sample.kernel_depth = sample.off_cpu ? G_N_ELEMENTS(kernel_frames) : 0;
    recorder_sample(recorder, &sample);
}

static void replay_mapping(struct recorder *recorder, struct sample at, char **words)
{
    uint64_t start = strtoull(words[0], NULL, 16);
    bool is_file = !g_str_equal(words[1], "anonymous");
    recorder_map(recorder, at.pid, at.tid,
                 &(struct mapped_file){.start = start,
                                       .end = start + 0x1000,
                                       .offset = 0x1000,
                                       .inode = is_file,
                                       .path = is_file ? words[1] : NULL,
                                       .time_ns = at.time_ns});
}

static int number(const char *word)
{
    return (int)strtol(word, NULL, 10);
}

static void replay(struct recorder *recorder, char **words)
{
    struct sample at = {
        .time_ns = strtoull(words[0], NULL, 10), .pid = number(words[2]), .tid = number(words[3])};
    const char *verb = words[1];
    char **rest = words + 4;
    at.off_cpu = g_str_equal(verb, "block");
    at.is_tick = g_str_equal(verb, "tick");
    at.weight_ns = at.is_tick ? 100 : 0;
    if (at.off_cpu || at.is_tick)
        replay_sample(recorder, at, rest);
    else if (g_str_equal(verb, "known"))
        g_hash_table_insert(known_names, GINT_TO_POINTER(at.tid), g_strdup(rest[0]));
    else if (g_str_equal(verb, "map"))
        replay_mapping(recorder, at, rest);
    else if (g_str_equal(verb, "fork"))
        recorder_fork(recorder, at.pid, at.tid, number(rest[0]), number(rest[1]));
    else if (g_str_equal(verb, "exec"))
        recorder_exec(recorder, at.pid, rest[0]);
    else if (g_str_equal(verb, "rename"))
        recorder_rename(recorder, at.pid, at.tid, rest[0]);
    else if (g_str_equal(verb, "wake"))
        recorder_wake(recorder, at.tid, at.time_ns);
    else if (g_str_equal(verb, "exit"))
        recorder_exit(recorder, at.tid, at.time_ns);
    else if (g_str_equal(verb, "distrust"))
        recorder_distrust(recorder);
    else if (g_str_equal(verb, "afresh"))
        recorder_start_afresh(recorder);
    else if (g_str_equal(verb, "take"))
        print_profile(recorder_take(recorder, at.time_ns));
    else
        g_error("no such report: %s", verb);
}

int main(int argc, char **argv)
{
    if (argc != 2 || !(binary = binary_open(argv[1], NULL)))
        return 2;
    known_names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct host host = {
        .machine = EM_X86_64, .map = map, .thread_name = thread_name, .kernel_name = kernel_name};
    struct recorder *recorder = recorder_new(
        (struct recorder_options){.measure = MEASURE_WALL, .symbols_only = true}, &host);
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        g_auto(GStrv) words = g_strsplit(g_strstrip(line), " ", -1);
        if (*line && *line != '#')
            replay(recorder, words);
    }
    recorder_free(recorder);
    g_hash_table_unref(known_names);
    binary_unref(binary);
    return 0;
}
