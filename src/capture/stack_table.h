/* The table of distinct stacks: a lock-free tree of frames, in which a stack's id is the number of
 * its innermost frame's node.
 *
 * 1. A node never changes or goes away, and its caller's number is lower than its own.
 * 2. Each stack ends in a root, which has no frame and says why the walk ended.
 * 3. Memory is bounded: STACK_TABLE_NODES nodes of 32 bytes, touched as they are used.
 */
#pragma once

#include <stdbool.h>

#include <unspool/base.h>

enum { STACK_TABLE_NODES = 1 << 20, STACK_TABLE_MAX_DEPTH = UINT16_MAX };

struct stack_node {
    uint64_t frame;  /* a frame word (see arch/step.h) */
    uint32_t caller; /* 0 for a root */
    uint32_t depth;  /* frames from here outwards; 0 for a root */
    uint32_t module; /* for usp_module_record; 0 outside any module */
    enum unspool_end end;
    bool issued; /* the program was given this id, which is more than part of a longer stack */
};

/* Every id lies below this. */
uint32_t usp_stack_table_limit(void);

/* False if `id` stands for nothing, as a few below the limit may. */
bool usp_stack_table_get(uint32_t id, struct stack_node *node);

/* These return 0 when there is no room, or `caller` is 0. The frame's module must be loaded. */
uint32_t usp_stack_table_root(enum unspool_end end);
uint32_t usp_stack_table_add(uint32_t caller, uint64_t frame);

enum { STACK_TABLE_MOST_ISSUES = UINT8_MAX - 1 };

/* Returns how often it had been issued before, up to STACK_TABLE_MOST_ISSUES. */
unsigned usp_stack_table_issue(uint32_t id);

/* Two bytes that go with a node, 0 at first. */
_Atomic uint16_t *usp_stack_table_attachment(uint32_t id);
