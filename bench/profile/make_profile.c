/* Usage: make_profile SAMPLES STACKS [unsummed] >FILE.pb.gz
 *
 * Writes a seeded profile shaped like a large server's: 16 threads for a minute, 8,000 functions
 * with C++ names, stacks about 30 deep that share their roots, and a few hot stacks among many cold
 * ones. "unsummed" gives each sample its own record, as tools that label every instant do.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "profile/formats/codecs.h"
#include "profile/formats/pprof/pprof.h"

enum { FUNCTIONS = 8000, LINES = 4, THREADS = 16, MAX_FRAMES = 60, PERIOD_NS = 1001001 };

static void add_frames(struct profile *profile)
{
    uint32_t module = profile_intern_module(profile, "/usr/bin/server", "0123456789abcdef");
    for (int i = 0; i < FUNCTIONS; i++) {
        g_autofree char *file = g_strdup_printf("src/part%d.cc", i / 20);
        g_autofree char *name =
            g_strdup_printf("server::Part%d<std::vector<int> >::step%d(Request const&)", i / 20, i);
        struct profile_frame frame = {.function = profile_intern(profile, name),
                                      .file = profile_intern(profile, file),
                                      .module = module,
                                      .kind = i % 5 ? FRAME_PROGRAM : FRAME_LIBRARY};
        for (frame.line = 1; frame.line <= LINES; frame.line++)
            profile_intern_frame(profile, frame);
    }
}

/* Each new stack keeps the outer part of an earlier one, and calls on from there. */
static void add_stacks(struct profile *profile, uint32_t count, GRand *random)
{
    while (stack_set_count(&profile->stacks) <= count) {
        struct profile_stack earlier =
            profile_stack(profile, g_rand_int_range(random, 0, stack_set_count(&profile->stacks)));
        uint32_t frames[MAX_FRAMES], *end = frames + MAX_FRAMES, *leaf = end;
        size_t depth = g_rand_int_range(random, 15, 46);
        size_t kept = MIN(depth - 1, earlier.depth * g_rand_double_range(random, 0.6, 1));
        for (size_t i = 1; i <= kept; i++)
            *--leaf = earlier.frames[earlier.depth - i];
        while (leaf > end - depth) {
            uint32_t caller = leaf < end ? *leaf : 0;
            uint32_t callee = (caller * 31 + g_rand_int_range(random, 0, 2) * 977) % FUNCTIONS;
            *--leaf = 1 + callee * LINES + g_rand_int_range(random, 0, LINES);
        }
        profile_intern_stack(profile, leaf, depth);
    }
}

static void add_samples(struct profile *profile, uint32_t count, uint32_t stacks, GRand *random)
{
    uint32_t origins[THREADS], name = profile_intern(profile, "server");
    for (uint32_t i = 0; i < THREADS; i++)
        origins[i] =
            profile_intern_origin(profile, (struct profile_origin){100, 100 + i, name, name, 0});
    for (uint32_t i = 0; i < count; i++) {
        /* Every stack appears, spread over the whole run. */
        uint32_t each = count / stacks;
        uint32_t stack = i % each ? pow(g_rand_double(random), 4) * stacks : i / each % stacks;
        profile_add(profile, (struct profile_sample){
                                 .time_ns = (i + g_rand_double(random)) * PERIOD_NS / THREADS,
                                 .count = 1,
                                 .weight = PERIOD_NS,
                                 .stack = 1 + stack,
                                 .origin = origins[(stack + i % 2) % THREADS],
                             });
    }
    profile->duration_ns = (uint64_t)count * PERIOD_NS / THREADS;
}

/* Rewrites a pprof file with one plain record for each of its samples. */
static void split_records(GString *pprof)
{
    Pprof__Profile *file = pprof__profile__unpack(NULL, pprof->len, (uint8_t *)pprof->str);
    Pprof__Profile rest = *file, part = PPROF__PROFILE__INIT;
    rest.n_samples = 0;
    rest.extras = NULL;
    pprof_append_message(g_string_truncate(pprof, 0), &rest.base);
    g_autoptr(GString) packed = g_string_new(NULL);
    for (size_t i = 0; i < file->n_samples; i++) {
        Pprof__Sample *sum =
            pprof__sample__unpack(NULL, file->samples[i].len, file->samples[i].data);
        Pprof__Sample one = *sum;
        one.n_gaps = 0;
        one.values = (int64_t[]){1, PERIOD_NS};
        pprof_append_message(g_string_truncate(packed, 0), &one.base);
        part.n_samples = 1;
        part.samples = &(ProtobufCBinaryData){packed->len, (uint8_t *)packed->str};
        for (size_t copy = 0; copy < sum->n_gaps; copy++)
            pprof_append_message(pprof, &part.base);
        pprof__sample__free_unpacked(sum, NULL);
    }
    pprof__profile__free_unpacked(file, NULL);
}

int main(int argc, char **argv)
{
    uint32_t samples = argc > 2 ? strtoul(argv[1], NULL, 10) : 0;
    uint32_t stacks = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    if (stacks == 0 || samples < stacks)
        return 2;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(Profile) profile = profile_new();
    profile->timed = true;
    profile->period = PERIOD_NS;
    add_frames(profile);
    add_stacks(profile, stacks, random);
    add_samples(profile, samples, stacks, random);

    g_autoptr(GString) pprof = g_string_new(NULL);
    profile_format_named("pprof")->write(profile, &(struct sink){.text = pprof});
    if (argc > 3)
        split_records(pprof);
    g_autoptr(GBytes) file = gzip_compress(pprof->str, pprof->len);
    return fwrite(g_bytes_get_data(file, NULL), g_bytes_get_size(file), 1, stdout) != 1;
}
