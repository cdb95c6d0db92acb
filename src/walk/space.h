/* What a walk sees of a process, whether this one, a sample, a stopped one or a core. */
#pragma once

#include "rules/unwind_info.h"

/* Executable memory. */
struct code {
    const struct unwind_info *info; /* NULL if no binary backs it, as with JIT code */
    uint64_t bias;                  /* run-time address - link-time address */
};

static inline bool code_is_generated(const struct code *code, uint64_t address)
{
    return !code->info ||
           address - code->bias - code->info->generated_start < code->info->generated_size;
}

/* How sure it is that bytes of generated code are those that ran. */
enum code_reading { CODE_UNREAD, CODE_LIKELY, CODE_CERTAIN };

/* Embed this in the state that its functions need. */
struct space {
    const struct arch *arch;
    uint64_t pc_mask; /* strips a signature from a return address */

    /* Stack memory that can be read directly, and where it lies in the process. May be empty. */
    struct bytes stack;
    uint64_t stack_address;

    /* Reads any other memory, and fails if it can't. May be NULL. */
    bool (*read)(struct space *space, uint64_t address, void *out, size_t size);

    /* False unless `address` is executable. `code->info` is good until the next call. */
    bool (*find_code)(struct space *space, uint64_t address, struct code *code);

    /* For code that no binary backs. Each may be NULL, and then `read` serves for the first. */
    enum code_reading (*read_generated)(struct space *space, uint64_t address, void *out,
                                        size_t size);
    bool (*find_generated_row)(struct space *space, uint64_t address, struct row *row,
                               uint64_t *function);
    struct generated_rules *generated_rules;

    /* Lets a language runtime unwind a frame of generated code, as step_packed would. It declines
     * with STEP_NOT_PACKED. May be NULL. */
    enum step_result (*step_generated)(struct walk *walk, struct frame *caller);
};

/* Every read of a walk goes through here. */
static inline bool space_read(struct space *space, uint64_t address, void *out, size_t size)
{
    return bytes_copy(space->stack, address - space->stack_address, out, size) ||
           (space->read && space->read(space, address, out, size));
}

/* A read_word_fn over a struct space. */
static inline bool space_read_word(void *space, uint64_t address, uint64_t *word)
{
    /* Two calls, so that each has a constant size and becomes one load. */
    uint32_t narrow;
    if (((struct space *)space)->arch->word_size == sizeof *word)
        return space_read(space, address, word, sizeof *word);
    if (!space_read(space, address, &narrow, sizeof narrow))
        return false;
    *word = narrow;
    return true;
}

/* Reads instructions: from the binary if `code` has one, else from memory. */
static inline bool space_read_code(struct space *space, const struct code *code, uint64_t address,
                                   void *out, size_t size)
{
    if (code->info)
        return bytes_copy(usp_elf_bytes_at(&code->info->elf, address - code->bias), 0, out, size);
    return space_read(space, address, out, size);
}
