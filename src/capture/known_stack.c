/* Making proofs, and finding and checking them. */
#include "capture/known_stack.h"

#include "capture/stack_table.h"

enum {
    GUESS_BITS = 14,
    MAX_GUESSES = 6,
    PROOF_UNIT = 16, /* a proof's number is its offset in these */
    PROOF_NUMBERS = 1 << 16,
    MAX_PROOF_MODULES = 4,
    SLOT_BITS = 16,
    MAX_SPAN = 8 << SLOT_BITS,
};

/* A word of the stack, `slot` words above sp. An fp's value counts from sp too. */
struct check {
    uint16_t slot;
    uint64_t value : 48;
};

struct proof {
    uint64_t pc;
    uint32_t id;
    uint32_t span;    /* bytes from sp that hold every slot */
    int32_t first_fp; /* what the caller's own fp must be, from sp; -1 if it is not used */
    uint16_t return_count, fp_count;
    uint16_t modules[MAX_PROOF_MODULES]; /* their numbers, then zeros */
    struct check checks[]; /* return addresses, then fps, each padded to whole pairs */
};

struct known_stacks {
    _Atomic uint16_t guesses[1 << GUESS_BITS]; /* proof numbers, by a hash */
    _Atomic uint32_t used;
    _Alignas(PROOF_UNIT) char proofs[PROOF_NUMBERS][PROOF_UNIT];
};

static void *_Atomic known_stacks;

/* The thread's last hit. Once it has come twice running, it has an sp and is tried first. Any proof
 * is safe to try, so a signal may tear this. */
static SIGNAL_SAFE_TLS struct {
    const struct proof *proof;
    uint64_t sp;
} last;

static inline word_pair slot_words(uint64_t sp, const struct check *pair)
{
    return (word_pair){memory_peek_word(sp + 8 * (uint64_t)pair[0].slot),
                       memory_peek_word(sp + 8 * (uint64_t)pair[1].slot)};
}

static inline __attribute__((always_inline)) bool holds(const struct proof *proof,
                                                        const struct caller *caller)
{
    uint64_t sp = caller->sp;
    if (proof->pc != caller->pc || proof->span > usp_own_stack.top - sp)
        return false;
    word_pair difference = {proof->first_fp < 0 ? 0 : caller->fp ^ (sp + proof->first_fp), 0};
    const struct check *pair = proof->checks;
    for (const struct check *end = pair + proof->return_count; pair < end; pair += 2)
        difference |=
            (slot_words(sp, pair) & native_pc_mask()) ^ *(const word_pair *)pair >> SLOT_BITS;
    for (const struct check *end = pair + proof->fp_count; pair < end; pair += 2)
        difference |= (slot_words(sp, pair) - sp) ^ *(const word_pair *)pair >> SLOT_BITS;
    if (difference[0] | difference[1])
        return false;
    for (int i = 0; i < MAX_PROOF_MODULES && proof->modules[i]; i++)
        if (!module_record_is_loaded(usp_module_record(proof->modules[i])))
            return false;
    return true;
}

/* The first live return address that differs from the proof's, or 0. */
static uint64_t first_difference(const struct proof *proof, const struct caller *caller)
{
    if (proof->pc != caller->pc || proof->span > usp_own_stack.top - caller->sp)
        return 0;
    for (const struct check *check = proof->checks; check < proof->checks + proof->return_count;
         check++) {
        uint64_t live = memory_peek_word(caller->sp + 8 * (uint64_t)check->slot) & native_pc_mask();
        if (live != check->value)
            return live;
    }
    return 0;
}

/* The first guess goes by the pc and the depth. Where that is wrong, the return address that shows
 * it leads to the next guess, and so on. Returns the proof, or else NULL and where a proof would
 * go. */
static const struct proof *search(struct known_stacks *known, const struct caller *caller,
                                  _Atomic uint16_t **place)
{
    uint64_t hash = caller->pc + ((usp_own_stack.top - caller->sp) << 20);
    for (int i = 0; i < MAX_GUESSES; i++) {
        hash *= 0x9e3779b97f4a7c15;
        *place = &known->guesses[hash >> (64 - GUESS_BITS)];
        uint16_t number = atomic_load_explicit(*place, memory_order_acquire);
        if (!number)
            break;
        const struct proof *proof = (const struct proof *)known->proofs[number];
        if (holds(proof, caller))
            return proof;
        hash += first_difference(proof, caller);
    }
    return NULL;
}

static __attribute__((noinline)) uint32_t search_for_id(const struct caller *caller)
{
    struct known_stacks *known = atomic_load_explicit(&known_stacks, memory_order_acquire);
    _Atomic uint16_t *place;
    const struct proof *proof =
        known && own_stack_holds(caller->sp) ? search(known, caller, &place) : NULL;
    if (!proof)
        return 0;
    uint64_t sp = proof == last.proof ? caller->sp : 0;
    last.proof = proof;
    atomic_signal_fence(memory_order_seq_cst);
    last.sp = sp;
    return proof->id;
}

uint32_t usp_known_stack_id(const struct caller *caller)
{
    if (caller->sp == last.sp) {
        const struct proof *proof = last.proof;
        if (holds(proof, caller))
            return proof->id;
    }
    return search_for_id(caller);
}

/* Returns how many checks there are from `first` up to `*next`, after making that even. */
static uint16_t pad_to_pairs(const struct check *first, struct check **next)
{
    if ((*next - first) % 2)
        *(*next)++ = *first;
    return *next - first;
}

/* False if the stack does not fit the format. */
static bool write_proof(struct proof *proof, const struct remembered *remembered)
{
    const struct trail *kept = &remembered->kept;
    size_t first = remembered->first;
    int32_t sp = kept->sps[first];
    uint64_t misfit = 0;
    struct check *next = proof->checks;
    for (size_t index = first + 1; index < REMEMBERED_FRAMES; index++) {
        uint64_t slot = trail_return_slot(kept, index) - sp,
                 value = frame_word_pc(kept->words[index]);
        misfit |= slot % 8 | value / MEMORY_END;
        *next++ = (struct check){slot / 8, value};
    }
    proof->return_count = pad_to_pairs(proof->checks, &next);

    proof->first_fp = -1;
    for (size_t use = remembered->first_fp_use; use < REMEMBERED_FRAMES; use++) {
        uint64_t slot = (int64_t)kept->fp_slots[use] - sp,
                 value = kept->fps[use] - (usp_own_stack.top + sp);
        if (takes_live_fp(remembered, use)) {
            proof->first_fp = (int32_t)value;
        } else {
            misfit |= slot % 8;
            *next++ = (struct check){slot / 8, value};
        }
    }
    proof->fp_count = pad_to_pairs(proof->checks + proof->return_count, &next);

    proof->pc = kept->words[first];
    proof->span = kept->sps[REMEMBERED_FRAMES - 1] - sp;
    for (unsigned i = 0; i < remembered->modules.count; i++)
        proof->modules[i] = remembered->modules.modules[i].record->number;
    return !misfit;
}

/* Returns its number, or 0. */
static uint16_t make_proof(struct known_stacks *known, const struct remembered *remembered,
                           uint32_t id)
{
    const int32_t *sps = remembered->kept.sps;
    size_t checks = 2 * REMEMBERED_FRAMES - remembered->first - remembered->first_fp_use;
    size_t units = (sizeof(struct proof) + (checks + 1) * sizeof(struct check)) / PROOF_UNIT;
    if (remembered->modules.count > MAX_PROOF_MODULES ||
        sps[REMEMBERED_FRAMES - 1] - sps[remembered->first] >= MAX_SPAN ||
        atomic_load(&known->used) >= PROOF_NUMBERS)
        return 0;
    uint32_t number = atomic_fetch_add(&known->used, units) + 1;
    if (number + units > PROOF_NUMBERS)
        return 0;
    struct proof *proof = (struct proof *)known->proofs[number];
    proof->id = id;
    return write_proof(proof, remembered) ? number : 0;
}

void usp_known_stack_add(const struct caller *caller, const struct remembered *remembered,
                         uint32_t id)
{
    struct known_stacks *known = usp_memory_map_once(&known_stacks, sizeof *known);
    if (!known)
        return;
    _Atomic uint16_t *attached = usp_stack_table_attachment(id);
    uint16_t number = atomic_load(attached);
    if (!number) {
        number = make_proof(known, remembered, id);
        atomic_store(attached, number);
    }

    /* A stack that uses alloca has many layouts, and only its first has a proof. */
    _Atomic uint16_t *place;
    if (number && holds((const struct proof *)known->proofs[number], caller) &&
        !search(known, caller, &place))
        atomic_store_explicit(place, number, memory_order_release);
}
