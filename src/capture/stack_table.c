/* The nodes. Those with the same caller form a digital search tree on a hash of their frames,
 * so that a link is only ever set once, and memory is touched only as it is filled.
 */
#include "capture/stack_table.h"

#include <stdatomic.h>

#include "arch/step.h"
#include "capture/generated/jit_memory.h"
#include "capture/memory.h"
#include "capture/module_record.h"

enum { ROOT_COUNT = 16 }; /* the root for a reason is that reason + 1 */

enum node_state { NODE_UNUSED, NODE_LINKED, NODE_ISSUED /* once, and so on upwards */ };

struct node {
    uint64_t frame;
    uint32_t caller;
    _Atomic uint32_t callees, siblings[2];
    uint16_t depth, module;
    _Atomic uint16_t attachment;
    uint8_t end : 7;
    uint8_t is_permanent : 1; /* its module is */
    _Atomic uint8_t state;
};

static void *_Atomic table;
static _Atomic uint32_t node_count = ROOT_COUNT + 1;

static struct node *all_nodes(void)
{
    return atomic_load_explicit(&table, memory_order_acquire);
}

uint32_t usp_stack_table_limit(void)
{
    uint32_t count = atomic_load(&node_count);
    return count < STACK_TABLE_NODES ? count : STACK_TABLE_NODES;
}

bool usp_stack_table_get(uint32_t id, struct stack_node *out)
{
    struct node *nodes = all_nodes();
    if (!nodes || id == 0 || id >= usp_stack_table_limit())
        return false;
    enum node_state state = atomic_load(&nodes[id].state);
    if (state == NODE_UNUSED)
        return false;
    const struct node *node = &nodes[id];
    *out = (struct stack_node){node->frame,
                               node->caller,
                               node->depth,
                               node->module,
                               id <= ROOT_COUNT ? id - 1 : node->end,
                               state >= NODE_ISSUED};
    return true;
}

/* Whoever finds a node does this, since its maker may have been interrupted just before. */
static uint32_t mark_linked(struct node *nodes, uint32_t id)
{
    uint8_t unused = NODE_UNUSED;
    if (atomic_load_explicit(&nodes[id].state, memory_order_relaxed) == NODE_UNUSED)
        atomic_compare_exchange_strong(&nodes[id].state, &unused, NODE_LINKED);
    return id;
}

uint32_t usp_stack_table_root(enum unspool_end end)
{
    struct node *nodes = usp_memory_map_once(&table, STACK_TABLE_NODES * sizeof *nodes);
    return nodes ? mark_linked(nodes, end + 1) : 0;
}

/* Threads that race lose counts, but never the first. */
unsigned usp_stack_table_issue(uint32_t id)
{
    _Atomic uint8_t *state = &all_nodes()[id].state;
    uint8_t before = atomic_load_explicit(state, memory_order_relaxed);
    if (before != UINT8_MAX)
        atomic_store_explicit(state, before + 1, memory_order_release);
    return before - NODE_LINKED;
}

_Atomic uint16_t *usp_stack_table_attachment(uint32_t id)
{
    return &all_nodes()[id].attachment;
}

/* After a dlclose, the same address can be another library's. */
static bool stands_for(const struct node *node, uint64_t frame)
{
    if (node->frame != frame || node->is_permanent)
        return node->frame == frame;
    const struct module_record *record = usp_module_record(node->module);
    return (record ? module_record_is_loaded(record)
                   : usp_module_none_at(frame_word_lookup_pc(frame))) ||
           node->module == usp_module_number(frame_word_lookup_pc(frame));
}

static uint32_t make_node(struct node *nodes, uint32_t caller, uint64_t frame)
{
    if (usp_stack_table_limit() == STACK_TABLE_NODES)
        return 0;
    uint32_t id = atomic_fetch_add(&node_count, 1);
    if (id >= STACK_TABLE_NODES)
        return 0;
    struct node *node = &nodes[id];
    node->frame = frame;
    node->caller = caller;
    node->depth = nodes[caller].depth + 1;
    node->module = usp_module_number(frame_word_lookup_pc(frame));
    node->is_permanent = node->module && usp_module_record(node->module)->permanent;
    node->end = caller <= ROOT_COUNT ? caller - 1 : nodes[caller].end;
    return id;
}

uint32_t usp_stack_table_add(uint32_t caller, uint64_t frame)
{
    if (!caller)
        return 0;
    struct node *nodes = all_nodes();
    _Atomic uint32_t *link = &nodes[caller].callees;
    uint32_t made = 0;
    for (uint64_t hash = frame * 0x9e3779b97f4a7c15;; hash <<= 1) {
        uint32_t id = atomic_load_explicit(link, memory_order_acquire);
        if (!id) {
            made = made ? made : make_node(nodes, caller, frame);
            if (!made)
                return 0;
            if (atomic_compare_exchange_strong(link, &id, made))
                return mark_linked(nodes, made);
        }
        if (stands_for(&nodes[id], frame))
            return mark_linked(nodes, id);
        link = &nodes[id].siblings[hash >> 63];
    }
}
