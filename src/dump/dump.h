/* A snapshot's threads, grouped by stack and named, and the two ways of printing them. */
#pragma once

#include <stdio.h>

#include <unspool/symbols.h>

#include "dump/locks.h"
#include "runtimes/runtime.h"

/* One logical frame: an inlined call has its own. Strings last as long as the dump. */
struct dump_frame {
    uint64_t pc;                  /* 0 for an interpreted frame */
    const struct binary *binary;  /* may be NULL */
    uint64_t address;             /* the pc, as the binary was linked */
    uint64_t lookup_address;      /* the same or, for a return address, the byte before */
    struct unspool_location call; /* always has a function */
    const char *module;
    const char *runtime;    /* the name of the one that described it, or NULL */
    enum runtime_tier tier; /* if it has a runtime */
    bool inlined, interrupted, inferred, interpreted, approximate;
};

/* Its threads also share their system call and kernel stack. */
struct stack_group {
    GPtrArray *threads;     /* struct snapshot_thread */
    GPtrArray *frames;      /* struct dump_frame, innermost first; equal frames are one object */
    const char *cut_reason; /* NULL if the stack is whole */
};

struct dump_task {
    uint64_t id; /* 0 if it has none */
    char *name;  /* may be NULL */
};

/* Parked tasks that are alike. */
struct task_group {
    const char *kind, *state; /* as in struct runtime_task */
    GArray *tasks;            /* struct dump_task */
    GPtrArray *frames;
    const struct dump_frame *creator; /* may be NULL */
    const char *cut_reason;
};

struct stack_dump {
    struct snapshot *snapshot;
    GPtrArray *groups;      /* struct stack_group, in the order of their first threads */
    GPtrArray *task_groups; /* struct task_group, the largest first */
    struct locks *locks;
    GHashTable *names; /* frame word -> GArray of struct dump_frame */
    unsigned merge_flags;
    GHashTable *runtime_frames; /* the distinct struct dump_frame */
};

/* Takes the snapshot, which must outlive the dump. Clear the dump even if this fails. */
bool stack_dump_take(struct stack_dump *dump, struct snapshot *snapshot, bool interpreter_frames,
                     GError **error);
void stack_dump_clear(struct stack_dump *dump);

/* Shared by the files that make a dump. Arrays hold struct dump_frame. */
void dump_append_frames(struct stack_dump *dump, GPtrArray *frames,
                        const struct walked_stack *stack);
guint dump_frames_hash(const GPtrArray *frames);
bool dump_frames_equal(const GPtrArray *left, const GPtrArray *right);
void dump_list_tasks(struct stack_dump *dump);

void stack_print_text(const struct stack_dump *dump, FILE *out);
void stack_print_json(const struct stack_dump *dump, FILE *out);
