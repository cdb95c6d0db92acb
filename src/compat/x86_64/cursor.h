/* libunwind's types, as its x86-64 binaries have had them since 1.0, and our local cursor.
 *
 * A cursor that libunwind made, for another address space above all, stays libunwind's. Ours is
 * told by its first word, where libunwind keeps the accessors' argument.
 */
#pragma once

#include "compat/plan.h"

/* Functions return these negated. */
enum unw_error {
    UNW_ENOMEM = 2,
    UNW_EBADREG = 3,
    UNW_EREADONLYREG = 4,
    UNW_EBADFRAME = 7,
    UNW_EINVAL = 8,
    UNW_ENOINFO = 10,
};

enum { UNW_CURSOR_WORDS = 127, UNW_INIT_SIGNAL_FRAME = 1 };

struct unw_proc_info {
    uint64_t start, end, lsda, personality, global_pointer, flags;
    int format, unwind_info_size;
    void *unwind_info;
};

struct unw_save_loc {
    enum { UNW_SLT_NONE, UNW_SLT_MEMORY } type;
    uint64_t address;
};

#define CURSOR_MARK 0xc0756e73706f6f6cULL /* no address */

struct __attribute__((may_alias)) cursor {
    uint64_t mark;
    struct _Unwind_Context context;
    uint64_t saved_at[COLUMN_RA + 1]; /* 0 where that is not known */
    uint64_t readable_page;           /* of a stack that is not the thread's own */
};

_Static_assert(sizeof(struct cursor) <= 8 * UNW_CURSOR_WORDS, "it fits");

/* Each does what libunwind's function of that name does, and is async-signal-safe. */
int usp_cursor_init_local2(struct cursor *cursor, ucontext_t *saved, int flags);
int usp_cursor_step(struct cursor *cursor);
int usp_cursor_get_reg(struct cursor *cursor, int number, uint64_t *value);
int usp_cursor_set_reg(struct cursor *cursor, int number, uint64_t value);
int usp_cursor_get_save_loc(struct cursor *cursor, int number, struct unw_save_loc *place);
int usp_cursor_is_signal_frame(struct cursor *cursor);
int usp_cursor_get_proc_info(struct cursor *cursor, struct unw_proc_info *info);
int usp_cursor_get_proc_name(struct cursor *cursor, char *name, size_t size, uint64_t *offset);
int usp_cursor_resume(struct cursor *cursor);

/* Stores the cursor's registers where a signal handler would find them. */
void usp_cursor_store(const struct cursor *cursor, ucontext_t *saved);
