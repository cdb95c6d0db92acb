/* DWARF call frame information: .eh_frame, with or without .eh_frame_hdr, and .debug_frame.
 *
 * 1. Every read is bounds-checked, and corrupt data reads as absent or as a failure.
 * 2. Nothing allocates, so a signal handler may use all of it.
 * 3. Addresses are link-time ones.
 */
#pragma once

#include "image/elf.h"
#include "rules/row.h"

/* One entry of the search table. Both fields count from the cfi's `index_base`. */
struct cfi_index_entry {
    int32_t function, fde;
};

struct cfi {
    const struct arch *arch;
    struct bytes section;  /* empty if there is none */
    uint64_t address;      /* of the section */
    uint64_t data_base;    /* for DW_EH_PE_datarel */
    uint64_t text_base;    /* for DW_EH_PE_textrel */
    const struct elf *elf; /* for DW_EH_PE_indirect; may be NULL */
    bool is_debug_frame;
    struct bytes index; /* sorted cfi_index_entry. Without it, a search reads the whole section. */
    uint64_t index_base;
};

struct cie {
    size_t offset;
    struct bytes program;
    uint64_t code_factor;
    int64_t data_factor;
    const uint8_t *personality; /* its encoding, then the pointer; NULL if there is none */
    uint8_t ra_column, pointer_encoding, lsda_encoding;
    bool has_augmentation_data, is_signal_frame;
};

struct fde {
    size_t offset;
    uint64_t start, end; /* the function */
    struct bytes program;
    const uint8_t *augmentation; /* reaches to the program */
    struct cie cie;
};

/* What an exception needs of a function, besides its rows. Each is 0 if the function has none. */
struct cfi_handlers {
    uint64_t personality, lsda;
    bool personality_is_indirect; /* `personality` is a word that the loader fills in */
};

/* Finds .eh_frame by its header's segment, by its section, or else by its looks. `elf` must
 * outlive `cfi`. False if there is none. */
bool usp_cfi_open_eh_frame(struct cfi *cfi, const struct arch *arch, const struct elf *elf);

/* `section` is already decompressed. */
void usp_cfi_open_debug_frame(struct cfi *cfi, const struct arch *arch, struct bytes section);

/* Gives a `cfi` that has no index one in `entries`, if they are enough, and returns how many are
 * needed. Returns 0 if the addresses lie too far apart for an index. */
size_t usp_cfi_make_index(struct cfi *cfi, struct cfi_index_entry *entries, size_t capacity);

/* Iterates in the section's order. Start with `*offset` and `*fde` zeroed. */
bool usp_cfi_next_fde(const struct cfi *cfi, size_t *offset, struct fde *fde);

static inline size_t cfi_index_count(const struct cfi *cfi)
{
    return cfi->index.size / sizeof(struct cfi_index_entry);
}

/* The FDE at a position in the index, unless it is corrupt or empty. Start with `*fde` zeroed. */
bool usp_cfi_indexed_fde(const struct cfi *cfi, size_t position, struct fde *fde);

bool usp_cfi_find_fde(const struct cfi *cfi, uint64_t address, struct fde *fde);

/* False if they are corrupt. */
bool usp_cfi_handlers(const struct cfi *cfi, const struct fde *fde, struct cfi_handlers *handlers);

/* Both return false if the FDE is corrupt. The visit then ends with a row that has no CFA. */
bool usp_cfi_row_at(const struct cfi *cfi, const struct fde *fde, uint64_t address,
                    struct row *row);
bool usp_cfi_visit_rows(const struct cfi *cfi, const struct fde *fde, visit_row_fn *visit,
                        void *context);

/* usp_cfi_row_at for the registers from `first_column` on, which is how to reach vector registers.
 * Also gives the bytes of pushed arguments, which a landing pad expects to be off the stack. */
bool usp_cfi_columns_at(const struct cfi *cfi, const struct fde *fde, uint64_t address,
                        unsigned first_column, struct row *row, uint64_t *args_size);
