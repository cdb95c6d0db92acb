/* The cursor: the walker's general path, kept between calls with nothing
 * that points into itself. */
#include <errno.h>
#include <unspool.h>

#include "capture/capture.h"
#include "capture/self.h"
#include "walk/walk.h"

_Static_assert(sizeof(struct walk) <= sizeof(struct unspool_cursor), "a cursor holds a walk");

static struct walk load(const struct unspool_cursor *cursor)
{
    struct walk walk;
    memcpy(&walk, cursor, sizeof walk);
    return walk;
}

static bool step(struct walk *walk)
{
    struct self self;
    usp_self_open(&self);
    usp_walk_resume(walk, &self.space, &walk->frame);
    walk->origin = &walk->registers; /* the first one is gone */
    return usp_walk_next(walk);
}

CAPTURE_ENTRY void unspool_cursor_init(struct unspool_cursor *cursor, const void *ucontext)
{
    struct registers registers = {0};
    if (ucontext)
        usp_registers_from_ucontext(NATIVE_ARCH, ucontext, &registers);
    else
        native_snapshot(&registers);

    struct self self;
    struct walk walk;
    usp_self_open(&self);
    usp_walk_begin(&walk, &self.space, &registers, WALK_GENERAL);
    if (!ucontext)
        usp_walk_next(&walk);
    memcpy(cursor, &walk, sizeof walk);
}

int unspool_cursor_step(struct unspool_cursor *cursor)
{
    struct walk walk = load(cursor);
    bool moved = step(&walk);
    if (moved)
        memcpy(cursor, &walk, sizeof walk);
    else /* a failed step may have changed the registers */
        memcpy((char *)cursor + offsetof(struct walk, end), &walk.end, sizeof walk.end);
    return moved;
}

enum unspool_end unspool_cursor_end(const struct unspool_cursor *cursor)
{
    return load(cursor).end;
}

uintptr_t unspool_cursor_pc(const struct unspool_cursor *cursor)
{
    return load(cursor).frame.pc;
}

unsigned unspool_cursor_flags(const struct unspool_cursor *cursor)
{
    struct walk walk = load(cursor);
    return walk_frame_word(&walk) >> FRAME_FLAGS_SHIFT;
}

uintptr_t unspool_cursor_cfa(const struct unspool_cursor *cursor)
{
    struct walk walk = load(cursor);
    return step(&walk) ? walk.frame.sp : 0;
}

int unspool_cursor_register(const struct unspool_cursor *cursor, int number, uintptr_t *value)
{
    const struct arch *arch = NATIVE_ARCH;
    struct walk walk = load(cursor);
    if (!walk.frame.interrupted)
        walk.registers.known &=
            arch->callee_saved | REGISTER_BIT(arch->sp) | REGISTER_BIT(arch->pc);
    if (!register_known(&walk.registers, number)) {
        errno = ENODATA;
        return -1;
    }
    *value = walk.registers.value[number];
    return 0;
}
