/* Ranks frames by how likely they are to be the program's own, going by binary, name and file. */
#include "profile/views/waits.h"

#include <string.h>

#include "profile/paths.h"
#include "profile/short_name.h"
#include "profile/text.h"
#include "runtimes/standard_libraries.h"

enum rank {
    RANK_KERNEL,
    RANK_C_LIBRARY,
    RANK_STANDARD, /* a language's own library, which is often inlined into the program */
    RANK_OWN,
    /* Native code around interpreted or generated code is only its runtime. */
    RANK_HOSTED_STANDARD,
    RANK_HOSTED_OWN,
};

struct wait_places {
    const struct profile *profile;
    uint8_t ranks[]; /* by frame; one more than the enum rank, or 0 until it is known */
};

static const char *const c_libraries[] = {"libc.so*",  "libc-2.*",   "libc.musl*", "libpthread*",
                                          "librt.so*", "libstdc++*", "libc++*",    "libgcc_s*",
                                          "libgomp*",  "ld-*",       "[vdso]",     NULL};

/* For a C library that is linked statically, and for input that names no binaries. */
static const char *const c_functions[] = {
    "__*",          "_start",    "_IO_*",           "pthread_*",   "sem_*",
    "start_thread", "clone",     "clone3",          "futex*",      "lll_*",
    "syscall",      "nanosleep", "clock_nanosleep", "sleep",       "usleep",
    "read",         "write",     "pread64",         "pwrite64",    "recv",
    "poll",         "ppoll",     "select",          "epoll_*wait", "accept",
    "accept4",      "fsync",     "fdatasync",       "pause",       "wait4",
    "waitpid",      NULL};

static const char *const standard_functions[] = {
    "std::*", "<std::*", "core::*", "<core::*", "alloc::*", RUNTIME_LIBRARY_FUNCTIONS, NULL};

static const char *const standard_files[] = {"/usr/include/*",       "/usr/lib/*",
                                             "/usr/lib64/*",         "/usr/share/*",
                                             "/usr/local/include/*", "/usr/local/lib/*",
                                             "*/include/c++/*",      "/rustc/*",
                                             RUNTIME_LIBRARY_FILES,  NULL};

bool name_matches_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (g_pattern_match_simple(*patterns, name))
            return true;
    return false;
}

static enum rank rank_frame(const struct profile *profile, const struct profile_frame *frame)
{
    if (frame->kind == FRAME_KERNEL ||
        g_str_equal(profile_string(profile, frame->function), TRUNCATED_NAME))
        return RANK_KERNEL;
    g_autofree char *name = short_name(profile_string(profile, frame->function));
    bool is_standard = name_matches_any(name, standard_functions) ||
                       name_matches_any(profile_string(profile, frame->file), standard_files);
    if (frame->kind == FRAME_INTERPRETED || frame->kind == FRAME_JIT)
        return is_standard || *name == '[' ? RANK_HOSTED_STANDARD : RANK_HOSTED_OWN;
    const char *path = profile_string(profile, profile_module(profile, frame->module)->path);
    if (name_matches_any(text_basename(path), c_libraries) || name_matches_any(name, c_functions))
        return RANK_C_LIBRARY;
    return is_standard ? RANK_STANDARD : RANK_OWN;
}

static enum rank rank_of(const struct wait_places *places, uint32_t frame)
{
    uint8_t *rank = (uint8_t *)&places->ranks[frame];
    if (!*rank)
        *rank = 1 + rank_frame(places->profile, profile_frame(places->profile, frame));
    return *rank - 1;
}

struct wait_places *wait_places_new(const struct profile *profile)
{
    struct wait_places *places = g_malloc0(sizeof *places + interner_count(profile->frames));
    places->profile = profile;
    return places;
}

void wait_places_free(struct wait_places *places)
{
    g_free(places);
}

static struct profile_stack from_frame(struct profile_stack stack, size_t index)
{
    return (struct profile_stack){stack.frames + index, stack.depth - index};
}

struct profile_stack wait_place(const struct wait_places *places, struct profile_stack stack)
{
    size_t best = 0;
    for (size_t i = 1; i < stack.depth; i++)
        if (rank_of(places, stack.frames[i]) > rank_of(places, stack.frames[best]))
            best = i;
    return from_frame(stack, best);
}

struct profile_stack wait_next_place(const struct wait_places *places, struct profile_stack place)
{
    size_t next = MIN(1, place.depth);
    while (next < place.depth &&
           rank_of(places, place.frames[next]) != rank_of(places, place.frames[0]))
        next++;
    return from_frame(place, next);
}

const struct profile_frame *wait_call(const struct wait_places *places, struct profile_stack stack)
{
    const uint32_t *place = wait_place(places, stack).frames;
    if (place == stack.frames)
        return NULL;
    return profile_frame(places->profile,
                         rank_of(places, place[-1]) == RANK_KERNEL ? stack.frames[0] : place[-1]);
}

static bool is_named(const struct profile *profile, uint32_t frame, const char *name)
{
    return g_str_equal(profile_string(profile, profile_frame(profile, frame)->function), name);
}

struct wait wait_of_stack(const struct profile *profile, struct profile_stack stack)
{
    if (stack.depth && is_named(profile, stack.frames[0], RUNNABLE_NAME))
        return (struct wait){.waiter = from_frame(stack, 1), .is_runnable = true};
    for (size_t i = 1; i < stack.depth; i++)
        if (is_named(profile, stack.frames[i], WOKEN_BY_NAME))
            return (struct wait){.waiter = from_frame(stack, i + 1),
                                 .waker = {stack.frames, i - 1},
                                 .waker_process = stack.frames[i - 1]};
    return (struct wait){.waiter = stack};
}

void waits_end_at_places(struct profile *profile)
{
    g_autoptr(WaitPlaces) places = wait_places_new(profile);
    for (size_t i = 0; i < profile->samples->len; i++) {
        struct profile_sample *sample = &g_array_index(profile->samples, struct profile_sample, i);
        if (!sample->off_cpu)
            continue;
        struct wait wait = wait_of_stack(profile, profile_stack(profile, sample->stack));
        struct profile_stack place = wait_place(places, wait.waiter);
        if (!wait.is_runnable)
            sample->stack = profile_intern_stack(profile, place.frames, place.depth);
    }
}
