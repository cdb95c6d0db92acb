/* Loads a runtime's eBPF program when it is first needed, and gives it its walk data. */
#pragma once

#include <bpf/libbpf.h>

#include "runtimes/runtimes.h"
#include "sources/bpf/abi.h"

/* Only programs of one type can call each other: perf events', uprobes' or raw tracepoints'. */
enum { BPF_PROGRAM_TYPES = 3 };

struct bpf_runtimes;
struct recorder;

/* For `object`, which is loaded and outlives the result. NULL with errno on failure. */
struct bpf_runtimes *bpf_runtimes_new(struct bpf_object *object, struct recorder *recorder);
/* Adds another copy of that object, whose programs are of another type. Before any runtime is
 * loaded. */
bool bpf_runtimes_add_caller(struct bpf_runtimes *self, struct bpf_object *object);
void bpf_runtimes_free(struct bpf_runtimes *self);

/* Has `object`, before its load, use those of `model`'s maps that have the same names, but for the
 * array of programs. */
void bpf_share_maps(struct bpf_object *object, const struct bpf_object *model);

/* Loads the programs of these runtimes now, so that no sample has to go without them. */
void bpf_runtimes_load(struct bpf_runtimes *self, uint32_t mask);

/* Has a program's processes walked from their first sample, if a runtime is linked into it. */
void bpf_runtimes_expect_program(struct bpf_runtimes *self, struct binary *program);

/* The same for a process that is running already. */
void bpf_runtimes_expect_process(struct bpf_runtimes *self, const struct layout *layout);

/* Sets the masks of the entry that is about to be written for the process. */
void bpf_runtimes_describe(struct bpf_runtimes *self, const struct layout *layout,
                           struct bpf_process *entry);

/* The `runtime` of the binary's bpf_mapping. */
unsigned bpf_runtimes_owner(struct bpf_runtimes *self, struct binary *binary);
