/* An interpreter's frames come in runs, one for each native call of its loop. A run's outermost
 * frame has an address inside that native frame, so the cursor's stack pointers place it.
 */
#include "heap/merge.h"

#include <unspool.h>

#include "heap/lock.h"
#include "heap/publish.h"
#include "runtimes/self.h"

enum { MOST_INTERPRETED = 16384 };

/* Touched only as far as it is used. */
struct merge_room {
    _Alignas(16) char room[SELF_ROOM_BYTES];
    struct self_call call;
    struct unspool_cursor cursor;
    struct own_frame interpreted[MOST_INTERPRETED];
    uint64_t words[STACK_TABLE_MAX_DEPTH + MOST_INTERPRETED]; /* innermost first */
};

/* 0 if there is no room. */
static uint64_t word_of(struct merge_room *room, const struct own_frame *frame)
{
    struct process *process = usp_heap_process;
    uint64_t text = (uintptr_t)process->table->text, key = frame->key | 1;
    lock_take(&process->places_lock);
    uint32_t offset = index_get(&process->places, key);
    uint64_t word = offset ? text + offset : 0;
    if (!word && usp_self_describe_own(frame, room->room, &room->call) &&
        (word = usp_heap_publish_place(room->call.function, room->call.file, room->call.line)))
        usp_heap_index_add(&process->blocks.pool, &process->places, key, word - text);
    lock_release(&process->places_lock, 0);
    return word;
}

static uint64_t sp_of(const struct unspool_cursor *cursor)
{
    uintptr_t sp = 0;
    unspool_cursor_register(cursor, NATIVE_ARCH->sp, &sp);
    return sp;
}

/* How many frames, from `first`, run in the native frame that spans these addresses. */
static size_t run_between(const struct own_frames *own, size_t first, uint64_t low, uint64_t high)
{
    for (size_t i = first; i < own->count; i++)
        if (own->frames[i].host)
            return low <= own->frames[i].host && own->frames[i].host < high ? i + 1 - first : 0;
    return 0;
}

/* Returns how many words there are, or 0 if some interpreted frame has no place. */
static size_t merge(struct merge_room *room, const struct own_frames *own, uint32_t id)
{
    size_t count = 0, next = 0;
    for (struct stack_node node; usp_stack_table_get(id, &node) && node.depth; id = node.caller) {
        if (unspool_cursor_pc(&room->cursor) != frame_word_pc(node.frame))
            return 0;
        uint64_t sp = sp_of(&room->cursor);
        bool has_caller = node.depth > 1 && unspool_cursor_step(&room->cursor);
        size_t run = has_caller ? run_between(own, next, sp, sp_of(&room->cursor)) : 0;
        for (size_t end = next + run; next < end; next++)
            if (!(room->words[count++] = word_of(room, &own->frames[next])))
                return 0;
        /* The outermost frame stays, to show that the stack is whole. */
        if (usp_heap_settings.keeps_interpreter || !has_caller ||
            !(run || usp_self_is_internal(own->frames, frame_word_lookup_pc(node.frame))))
            room->words[count++] = node.frame;
    }
    return next == own->count ? count : 0;
}

uint32_t usp_heap_merged_stack(struct ledger *ledger, const struct caller *caller,
                               uint32_t native_id)
{
    if (!ledger->merge_room)
        ledger->merge_room = usp_heap_map(sizeof *ledger->merge_room);
    struct merge_room *room = ledger->merge_room;
    struct stack_node leaf;
    if (!room || !usp_stack_table_get(native_id, &leaf))
        return native_id;
    struct own_frames own = {room->interpreted, 0, MOST_INTERPRETED};
    if (!usp_self_walk_own(&own) || own.count > own.capacity)
        return native_id;
    unspool_cursor_init(&room->cursor, NULL);
    while (sp_of(&room->cursor) != caller->sp && unspool_cursor_step(&room->cursor))
        continue;
    size_t count = merge(room, &own, native_id);
    if (!count || count > STACK_TABLE_MAX_DEPTH)
        return native_id;
    uint32_t id = usp_stack_table_root(leaf.end);
    while (count)
        id = usp_stack_table_add(id, room->words[--count]);
    return id;
}
