/* Making proofs, and finding and checking them. */
#include "capture/known_stack.h"

#include "capture/stack_table.h"

enum {
    BUCKET_BITS = 11,
    PROOF_UNIT = 16, /* a proof's number is its offset in these */
    PROOF_NUMBERS = 1 << 16,
    MAX_PROOF_MODULES = 4,
    SLOT_BITS = 16,
    MAX_SPAN = 8 << SLOT_BITS,
};

/* Each check is | value:48 | slot:16 |, where the slot counts words from sp. An fp's value counts
 * bytes from sp. Return addresses come first. */
struct proof {
    uint64_t pc;
    uint32_t id;
    uint32_t span;    /* bytes from sp that hold every slot */
    int32_t first_fp; /* what the caller's own fp must be, from sp; -1 if it is not used */
    uint16_t return_count, fp_count;
    uint16_t modules[MAX_PROOF_MODULES]; /* their numbers, then zeros */
    uint64_t checks[];
};

struct known_stacks {
    _Atomic uint64_t buckets[1 << BUCKET_BITS]; /* four proof numbers each, the newest lowest */
    _Atomic uint32_t used;
    _Alignas(PROOF_UNIT) char proofs[PROOF_NUMBERS][PROOF_UNIT];
};

static void *_Atomic known_stacks;

static _Atomic uint64_t *bucket_for(struct known_stacks *known, uint64_t pc, uint64_t sp)
{
    uint64_t depth = usp_own_stack.top - sp;
    return &known->buckets[(pc + (depth << 20)) * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

static inline uint64_t slot_word(uint64_t sp, uint64_t check)
{
    return memory_peek_word(sp + 8 * (uint64_t)(uint16_t)check);
}

static inline bool holds(const struct proof *proof, const struct caller *caller)
{
    uint64_t sp = caller->sp;
    if (proof->pc != caller->pc || proof->span > usp_own_stack.top - sp)
        return false;
    uint64_t difference = proof->first_fp < 0 ? 0 : caller->fp ^ (sp + proof->first_fp);
    const uint64_t *check = proof->checks;
#pragma GCC unroll 2
    for (const uint64_t *end = check + proof->return_count; check < end; check++)
        difference |= (slot_word(sp, *check) & native_pc_mask()) ^ *check >> SLOT_BITS;
#pragma GCC unroll 2
    for (const uint64_t *end = check + proof->fp_count; check < end; check++)
        difference |= (slot_word(sp, *check) - sp) ^ *check >> SLOT_BITS;
    if (difference)
        return false;
    for (int i = 0; i < MAX_PROOF_MODULES && proof->modules[i]; i++)
        if (!module_record_is_loaded(usp_module_record(proof->modules[i])))
            return false;
    return true;
}

uint32_t usp_known_stack_id(const struct caller *caller)
{
    struct known_stacks *known = atomic_load_explicit(&known_stacks, memory_order_acquire);
    if (!known || !own_stack_holds(caller->sp))
        return 0;
    uint64_t numbers =
        atomic_load_explicit(bucket_for(known, caller->pc, caller->sp), memory_order_acquire);
    for (; numbers; numbers >>= 16) {
        const struct proof *proof = (const struct proof *)known->proofs[(uint16_t)numbers];
        if (holds(proof, caller))
            return proof->id;
    }
    return 0;
}

/* False if the stack does not fit the format. */
static bool write_proof(struct proof *proof, const struct remembered *remembered)
{
    const struct trail *kept = &remembered->kept;
    size_t first = remembered->first;
    int32_t sp = kept->sps[first];
    uint64_t misfit = 0, *check = proof->checks;
    for (size_t index = first + 1; index < REMEMBERED_FRAMES; index++) {
        uint64_t slot = trail_return_slot(kept, index) - sp,
                 value = frame_word_pc(kept->words[index]);
        misfit |= slot % 8 | value / MEMORY_END;
        *check++ = value << SLOT_BITS | slot / 8;
    }
    proof->return_count = check - proof->checks;

    proof->first_fp = -1;
    for (size_t use = remembered->first_fp_use; use < REMEMBERED_FRAMES; use++) {
        uint64_t slot = (int64_t)kept->fp_slots[use] - sp,
                 value = kept->fps[use] - (usp_own_stack.top + sp);
        if (takes_live_fp(remembered, use)) {
            proof->first_fp = (int32_t)value;
        } else {
            misfit |= slot % 8;
            *check++ = value << SLOT_BITS | slot / 8;
        }
    }
    proof->fp_count = check - proof->checks - proof->return_count;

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
    size_t units = (sizeof(struct proof) + 8 * checks) / PROOF_UNIT;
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

void usp_known_stack_add(const struct remembered *remembered, uint32_t id)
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
    const struct trail *kept = &remembered->kept;
    int32_t sp = kept->sps[remembered->first];
    const struct proof *proof = (const struct proof *)known->proofs[number];
    if (!number || proof->span != (uint32_t)(kept->sps[REMEMBERED_FRAMES - 1] - sp))
        return;
    /* Two threads may each drop the other's entry, which costs only time. */
    _Atomic uint64_t *bucket = bucket_for(known, proof->pc, usp_own_stack.top + sp);
    atomic_store_explicit(bucket, atomic_load(bucket) << 16 | number, memory_order_release);
}
