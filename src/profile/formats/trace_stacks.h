/* A trace file's modules and nodes, and the profile's named stacks that they become. */
#pragma once

#include "image/bytes.h"
#include "profile/intake.h"

struct trace_stacks;

struct trace_stacks *trace_stacks_new(struct profile *profile);
void trace_stacks_free(struct trace_stacks *stacks);

/* Each takes the contents of a chunk, and returns false if they make no sense. */
bool trace_stacks_add_module(struct trace_stacks *stacks, struct bytes chunk);
bool trace_stacks_add_nodes(struct trace_stacks *stacks, struct bytes chunk);

/* Call once, after the last chunk and before trace_stacks_get. */
void trace_stacks_name(struct trace_stacks *stacks);

bool trace_stacks_has(const struct trace_stacks *stacks, uint32_t node);

struct named_stack {
    uint32_t stack, cut_reason;
};

bool trace_stacks_get(struct trace_stacks *stacks, uint32_t node, struct intake *intake,
                      struct named_stack *named, GError **error);

struct unspool_symbols;

/* The stack of the calls at one address. `frame` has what the whole module shares. `symbols` may be
 * NULL. */
uint32_t name_address(struct profile *profile, struct unspool_symbols *symbols, const char *path,
                      struct profile_frame frame, uint64_t address);
