/* Parses an event's name, and checks it against perf's counters and the kernel's lists. */
#include "sources/events/event.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/native.h"
#include "sources/events/nearest.h"
#include "target/syscalls/syscalls.h"

#define SOFTWARE(which) .pmu = PERF_TYPE_SOFTWARE, .number = PERF_COUNT_SW_##which
#define HARDWARE(which) .pmu = PERF_TYPE_HARDWARE, .number = PERF_COUNT_HW_##which, .by_rate = true
#define CACHE(cache, result)                                                   \
    .pmu = PERF_TYPE_HW_CACHE, .by_rate = true,                                \
    .number = PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
              PERF_COUNT_HW_CACHE_RESULT_##result << 16

static const struct event counters[] = {
    {"cpu-clock", SOFTWARE(CPU_CLOCK), .by_rate = true, .is_time = true},
    {"task-clock", SOFTWARE(TASK_CLOCK), .by_rate = true, .is_time = true},
    {"page-faults", SOFTWARE(PAGE_FAULTS)},
    {"faults", SOFTWARE(PAGE_FAULTS)},
    {"minor-faults", SOFTWARE(PAGE_FAULTS_MIN)},
    {"major-faults", SOFTWARE(PAGE_FAULTS_MAJ)},
    {"alignment-faults", SOFTWARE(ALIGNMENT_FAULTS)},
    {"emulation-faults", SOFTWARE(EMULATION_FAULTS)},
    {"context-switches", SOFTWARE(CONTEXT_SWITCHES), .in_kernel = true},
    {"cs", SOFTWARE(CONTEXT_SWITCHES), .in_kernel = true},
    {"cpu-migrations", SOFTWARE(CPU_MIGRATIONS), .in_kernel = true},
    {"migrations", SOFTWARE(CPU_MIGRATIONS), .in_kernel = true},
    {"cycles", HARDWARE(CPU_CYCLES)},
    {"cpu-cycles", HARDWARE(CPU_CYCLES)},
    {"ref-cycles", HARDWARE(REF_CPU_CYCLES)},
    {"bus-cycles", HARDWARE(BUS_CYCLES)},
    {"instructions", HARDWARE(INSTRUCTIONS)},
    {"cache-references", HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", HARDWARE(CACHE_MISSES)},
    {"branches", HARDWARE(BRANCH_INSTRUCTIONS)},
    {"branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS)},
    {"branch-misses", HARDWARE(BRANCH_MISSES)},
    {"stalled-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND)},
    {"stalled-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND)},
    {"L1-dcache-loads", CACHE(L1D, ACCESS)},
    {"L1-dcache-load-misses", CACHE(L1D, MISS)},
    {"L1-icache-load-misses", CACHE(L1I, MISS)},
    {"LLC-loads", CACHE(LL, ACCESS)},
    {"LLC-load-misses", CACHE(LL, MISS)},
    {"dTLB-loads", CACHE(DTLB, ACCESS)},
    {"dTLB-load-misses", CACHE(DTLB, MISS)},
    {"iTLB-load-misses", CACHE(ITLB, MISS)},
};

static void offer_syscalls(struct nearest *nearest, const char *prefix)
{
    for (int number = 0; number < SYSCALL_LIMIT; number++) {
        const char *known = syscall_name(NATIVE_ARCH->elf_machine, number);
        g_autofree char *name = known ? g_strconcat(prefix, known, NULL) : NULL;
        if (name)
            nearest_offer(nearest, name);
    }
}

/* A call that is newer than our headers goes by its number. */
static bool parse_syscall(const char *call, struct event *event, GError **error)
{
    event->type = EVENT_TYPE_SYSCALL;
    for (event->number = 0; event->number < SYSCALL_LIMIT; event->number++)
        if (g_strcmp0(syscall_name(NATIVE_ARCH->elf_machine, (int64_t)event->number), call) == 0)
            return true;
    if (g_ascii_string_to_unsigned(call, 10, 0, SYSCALL_LIMIT - 1, &event->number, NULL))
        return true;
    g_auto(Nearest) nearest = {.wanted = call, .prefix = "syscall:"};
    offer_syscalls(&nearest, "");
    return nearest_fail(&nearest, error, "there is no system call %s", call);
}

/* If tracefs is not mounted, we mount it where no other process can see. */
static FILE *open_tracepoint_list(void)
{
    FILE *list = fopen("/sys/kernel/tracing/available_events", "re");
    int context = list ? -1 : (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return list;
    syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    int root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
    close(context);
    if (root < 0)
        return NULL;
    int fd = openat(root, "available_events", O_RDONLY | O_CLOEXEC);
    close(root);
    return fd < 0 ? NULL : fdopen(fd, "r");
}

/* Without the list, it is for the kernel to refuse a wrong name when we attach. */
static bool check_tracepoint(const char *path, GError **error)
{
    FILE *list = open_tracepoint_list();
    if (!list)
        return true;
    g_auto(Nearest) nearest = {.wanted = path, .prefix = "tracepoint:"};
    bool is_known = false;
    for (char line[256]; !is_known && fgets(line, sizeof line, list);) {
        is_known = g_str_equal(g_strchomp(line), path);
        nearest_offer(&nearest, line);
    }
    fclose(list);
    return is_known || nearest_fail(&nearest, error, "this kernel has no tracepoint %s", path);
}

static bool parse_tracepoint(const char *path, struct event *event, GError **error)
{
    static const char entry[] = "syscalls:sys_enter_";
    if (g_str_has_prefix(path, entry))
        return parse_syscall(path + strlen(entry), event, error);
    if (g_str_has_prefix(path, "syscalls:"))
        return fail_with(
            error, ERROR_UNSUPPORTED,
            "system calls are counted as they start; use syscall:NAME, and --latency to time them");
    if (!check_tracepoint(path, error))
        return false;
    const char *colon = strchr(path, ':');
    *event =
        (struct event){.type = EVENT_TYPE_TRACEPOINT, .symbol = g_strdup(colon ? colon + 1 : path)};
    return true;
}

/* The last colon that is not half of a C++ or Rust "::", nor in an ABI tag; or NULL. */
static const char *last_separator(const char *text, const char *end)
{
    for (const char *at = end; at-- > text;)
        if (*at == ':' && at[1] != ':' && (at == text || at[-1] != ':') &&
            !(at - text >= 4 && strncmp(at - 4, "[abi", 4) == 0))
            return at;
    return NULL;
}

static bool parse_place(const char *place, enum event_type type, struct event *event,
                        GError **error)
{
    const char *separator = last_separator(place, place + strlen(place));
    bool is_whole =
        *place && (separator ? separator[1] && separator > place : type == EVENT_TYPE_FUNCTION);
    if (!is_whole)
        return fail_with(error, ERROR_INVALID, "'%s' is not %s", place,
                         type == EVENT_TYPE_USDT ? "[FILE:]PROVIDER:NAME" : "[FILE:]SYMBOL");
    if (type == EVENT_TYPE_USDT)
        separator = last_separator(place, separator);
    *event = (struct event){.type = type,
                            .file = separator ? g_strndup(place, separator - place) : NULL,
                            .symbol = g_strdup(separator ? separator + 1 : place)};
    return true;
}

static bool parse_counter(const char *name, struct event *event, GError **error)
{
    g_auto(Nearest) nearest = {.wanted = name};
    for (size_t i = 0; i < G_N_ELEMENTS(counters); i++) {
        *event = counters[i];
        if (g_ascii_strcasecmp(event->name, name) == 0)
            return true;
        nearest_offer(&nearest, event->name);
    }
    *event = (struct event){.pmu = PERF_TYPE_RAW, .by_rate = true};
    if (*name == 'r' &&
        g_ascii_string_to_unsigned(name + 1, 16, 0, UINT64_MAX, &event->number, NULL))
        return true;
    offer_syscalls(&nearest, "syscall:");
    return nearest_fail(
        &nearest, error,
        "%s is no counter, and does not start with syscall:, tracepoint:, func: or usdt:", name);
}

static bool parse(const char *name, struct event *event, GError **error)
{
    const char *colon = strchr(name, ':');
    if (g_str_has_prefix(name, "syscall:"))
        return parse_syscall(colon + 1, event, error);
    if (g_str_has_prefix(name, "tracepoint:"))
        return parse_tracepoint(colon + 1, event, error);
    if (g_str_has_prefix(name, "func:"))
        return parse_place(colon + 1, EVENT_TYPE_FUNCTION, event, error);
    if (g_str_has_prefix(name, "usdt:"))
        return parse_place(colon + 1, EVENT_TYPE_USDT, event, error);
    return parse_counter(name, event, error);
}

bool events_add(struct event_options *events, const char *name, GError **error)
{
    if (events->count == MOST_EVENTS)
        return fail_with(error, ERROR_TOO_LARGE, "give at most %d events", MOST_EVENTS);
    struct event event = {0};
    if (!parse(name, &event, error))
        return false;
    event.name = name;
    events->each[events->count++] = event;
    for (const struct event *other = events->each; other < events->each + events->count - 1;
         other++)
        if (g_str_equal(other->name, name) ||
            (event.type == EVENT_TYPE_SYSCALL && other->type == event.type &&
             other->number == event.number))
            return fail_with(error, ERROR_INVALID, "%s is given twice", name);
    return true;
}

void events_clear(struct event_options *events)
{
    for (; events->count; events->count--) {
        g_free(events->each[events->count - 1].file);
        g_free(events->each[events->count - 1].symbol);
    }
}

bool events_have(const struct event_options *events, unsigned mask)
{
    unsigned types = events->allocations << EVENT_TYPE_FUNCTION;
    for (unsigned i = 0; i < events->count; i++)
        types |= 1U << events->each[i].type;
    return types & mask;
}
