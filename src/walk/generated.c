/* Asks CFI, then the instructions, and then the stack, for the caller of generated code. */
#include "walk/generated.h"

#include "rules/follow/follow.h"

enum {
    WINDOW_BYTES = 128,
    UNIT = 4,
    PAGE = 4096,
    MAX_SCANNED_BYTES = 16 << 10,
    MAX_PUSHED_BYTES = 32,
    MAX_SP_EXTENSION = 16 << 10,
};

/* Gives the follower its instructions through a small buffer, to spare a signal handler's stack. */
struct window {
    struct code_reader reader;
    struct space *space;
    enum code_reading reading; /* of the last refill */
    uint64_t start;
    size_t size;
    uint8_t bytes[WINDOW_BYTES];
};

static enum code_reading read_generated(struct space *space, uint64_t address, void *out,
                                        size_t size)
{
    if (space->read_generated)
        return space->read_generated(space, address, out, size);
    return space_read(space, address, out, size) ? CODE_CERTAIN : CODE_UNREAD;
}

static struct bytes read_through_window(struct code_reader *reader, uint64_t address)
{
    struct window *window = (struct window *)reader;
    struct bytes rest =
        bytes_from((struct bytes){window->bytes, window->size}, address - window->start);
    if (rest.size >= CHECKED_BYTES || (rest.size && window->size < WINDOW_BYTES))
        return rest;

    struct code code;
    if (!window->space->find_code(window->space, address, &code))
        return (struct bytes){0};
    if (code.info)
        return usp_elf_bytes_at(&code.info->elf, address - code.bias);
    window->start = address;
    window->size = WINDOW_BYTES;
    window->reading = read_generated(window->space, address, window->bytes, window->size);
    if (window->reading == CODE_UNREAD && PAGE - address % PAGE < WINDOW_BYTES) {
        window->size = PAGE - address % PAGE;
        window->reading = read_generated(window->space, address, window->bytes, window->size);
    }
    window->size = window->reading == CODE_UNREAD ? 0 : window->size;
    return (struct bytes){window->bytes, window->size};
}

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static uint64_t hash_code(struct window *window, uint64_t hash, uint64_t address)
{
    struct bytes code = read_through_window(&window->reader, address);
    uint64_t words[CHECKED_BYTES / 8] = {0};
    bytes_copy(code, 0, words, code.size < sizeof words ? code.size : sizeof words);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        hash = mix(hash, words[i]);
    return hash;
}

/* A cache entry's word. Offsets are in units of the smallest word, and the witness counts from the
 * pc. */
union packed_finding {
    uint64_t word;
    struct {
        uint64_t evidence : 3, is_from_fp : 1, cfa : 15, ra : 5, fp : 8;
        uint64_t frame_size : 12;
        int64_t witness : 20;
    };
};

static struct rule unpack_rule(union packed_finding packed)
{
    return (struct rule){packed.is_from_fp ? RULE_FP : RULE_SP, packed.cfa * UNIT, packed.ra * UNIT,
                         packed.fp * UNIT};
}

/* A rule says nothing of the other registers that a callee must keep. */
static void row_from_rule(const struct arch *arch, struct rule rule, struct row *row)
{
    *row = row_with_cfa(arch, rule.kind == RULE_FP ? arch->fp : arch->sp, (int32_t)rule.cfa_offset);
    for (uint32_t rest = arch->callee_saved; rest; rest &= rest - 1)
        row->columns[__builtin_ctz(rest)].kind = LOCATION_UNDEFINED;
    row->columns[arch->fp] =
        (struct location){rule.fp_offset ? LOCATION_RED_ZONE : LOCATION_SAME, -rule.fp_offset};
    if (rule.ra_offset)
        row->columns[arch->ra] = (struct location){LOCATION_RED_ZONE, -rule.ra_offset};
}

static struct follow_finding examine(struct walk *walk, struct window *window, struct row *row)
{
    struct space *space = walk->space;
    struct follow_finding stated = {.evidence = EVIDENCE_CFI};
    if (!walk->code.info && space->find_generated_row &&
        space->find_generated_row(space, frame_lookup_pc(&walk->frame), row, &stated.witness))
        return stated;
    return usp_follow_generated(instruction_set_of(space->arch), &window->reader, walk->frame.pc,
                                walk->frame.interrupted, row);
}

/* What the code says of itself, whatever is on the stack. The general path needs a full row, and
 * so does without the cache. */
static struct follow_finding find_evidence(struct walk *walk, struct window *window,
                                           struct row *row)
{
    struct space *space = walk->space;
    if (!space->generated_rules || walk->path != WALK_FAST)
        return examine(walk, window, row);

    uint64_t pc = walk->frame.pc, key = mix(0, frame_word(&walk->frame));
    struct generated_rule *entry = &space->generated_rules->entries[key % GENERATED_RULES];
    union packed_finding packed = {atomic_load_explicit(&entry->packed, memory_order_relaxed)};
    uint64_t hash = hash_code(window, key, pc);
    uint64_t checksum = atomic_load_explicit(&entry->checksum, memory_order_relaxed);
    /* The low half is checked first, so that another pc's witness is never read. */
    if ((uint32_t)checksum == (uint32_t)mix(hash, packed.word) &&
        checksum >> 32 == hash_code(window, hash, pc + packed.witness) >> 32) {
        row_from_rule(space->arch, unpack_rule(packed), row);
        return (struct follow_finding){packed.evidence, pc + packed.witness,
                                       packed.frame_size * UNIT};
    }

    struct follow_finding found = examine(walk, window, row);
    struct rule rule = usp_row_pack(space->arch, row);
    packed = (union packed_finding){.evidence = found.evidence,
                                    .is_from_fp = rule.kind == RULE_FP,
                                    .cfa = rule.cfa_offset / UNIT,
                                    .ra = rule.ra_offset / UNIT,
                                    .fp = rule.fp_offset / UNIT,
                                    .frame_size = found.frame_size / UNIT,
                                    .witness = (int64_t)(found.witness - pc)};
    if (pc + packed.witness != found.witness)
        packed.witness = 0;
    if (rule_equal(rule, unpack_rule(packed)) &&
        (uint32_t)packed.frame_size * UNIT == found.frame_size) {
        checksum = hash_code(window, hash, pc + packed.witness) >> 32 << 32 |
                   (uint32_t)mix(hash, packed.word);
        atomic_store_explicit(&entry->packed, packed.word, memory_order_relaxed);
        atomic_store_explicit(&entry->checksum, checksum, memory_order_relaxed);
    }
    return found;
}

static bool may_be_return_address(struct space *space, uint64_t word)
{
    struct code code;
    word &= space->pc_mask;
    return space->find_code(space, word - 1, &code) && usp_infer_believes(&code, word);
}

static bool no_return_address_below(struct walk *walk, uint64_t end)
{
    if (end - walk->frame.sp > MAX_SCANNED_BYTES)
        return false;
    for (uint64_t slot = walk->frame.sp, word; slot < end; slot += walk->space->arch->word_size)
        if (!space_read_word(walk->space, slot, &word) || may_be_return_address(walk->space, word))
            return false;
    return true;
}

uint64_t usp_generated_saved_sp(struct space *space, const struct frame *frame)
{
    struct {
        uint64_t method;        /* off the stack */
        uint64_t operand_stack; /* its top, as an address or a negative offset, or 0 */
        uint64_t callers_sp;
    } words;
    size_t count = sizeof words / sizeof(uint64_t), word_size = space->arch->word_size;
    uint64_t fp = frame->fp, cfa = fp + 2UL * word_size;
    if (!space_read(space, fp - count * word_size, &words, count * word_size))
        return 0;
    words_widen((uint64_t *)&words, count, word_size);
    bool is_interpreted = words.callers_sp - cfa - 1 < MAX_SP_EXTENSION &&
                          (-words.operand_stack < MAX_SCANNED_BYTES ||
                           fp - words.operand_stack < MAX_SCANNED_BYTES) &&
                          words.method > PAGE && words.method - frame->sp > MAX_SCANNED_BYTES;
    return is_interpreted ? words.callers_sp : 0;
}

static bool saves_callers_sp(struct walk *walk)
{
    struct space *space = walk->space;
    struct code caller;
    uint64_t return_address;
    return usp_generated_saved_sp(space, &walk->frame) &&
           space_read_word(space, walk->frame.fp + space->arch->word_size, &return_address) &&
           space->find_code(space, return_address & space->pc_mask, &caller) && !caller.info;
}

static void set_row_by_fp(struct walk *walk, struct row *row)
{
    const struct arch *arch = walk->space->arch;
    row_from_rule(arch, frame_pointer_rule(arch->word_size), row);
    if (saves_callers_sp(walk))
        row->columns[arch->sp] = (struct location){LOCATION_RED_ZONE, -3 * arch->word_size};
}

/* False too if the row needs more than the frame's own three registers. */
static bool try_row(struct walk *walk, const struct row *row, struct frame *caller)
{
    struct space *space = walk->space;
    *caller = walk->frame;
    return step_packed(usp_row_pack(space->arch, row), caller, space->pc_mask, space_read_word,
                       space) == STEP_DONE;
}

/* A return address that can't be read refutes only a weak row. */
static bool row_is_refuted(struct walk *walk, const struct row *row, bool is_weak)
{
    struct frame caller;
    if (!try_row(walk, row, &caller))
        return is_weak;
    return !may_be_return_address(walk->space, caller.pc) &&
           !usp_walk_is_signal_trampoline(walk->space, &caller);
}

/* Whether the row passes over what would be the return address in a prologue or an epilogue: the
 * word at sp, or the next if fp has been pushed. A link register always might be. */
static bool may_skip_caller(struct walk *walk, const struct row *row)
{
    struct frame caller;
    uint64_t slot = walk->frame.sp, word, word_size = walk->space->arch->word_size;
    if (!try_row(walk, row, &caller))
        return false;
    if (walk->space->arch->has_link_register)
        return caller.sp != slot;
    if (space_read_word(walk->space, slot, &word) && word == walk->frame.fp)
        slot += word_size;
    return caller.sp > slot + word_size && space_read_word(walk->space, slot, &word) &&
           may_be_return_address(walk->space, word);
}

/* The body may have pushed a few words below what the prologue allocated. */
static bool prologue_proves_fp(struct walk *walk, uint32_t frame_size)
{
    uint64_t bottom = walk->frame.fp + 2UL * walk->space->arch->word_size - frame_size;
    return frame_size && bottom - walk->frame.sp <= MAX_PUSHED_BYTES &&
           no_return_address_below(walk, bottom);
}

static enum inference weigh(struct walk *walk, struct follow_finding found, struct row *row)
{
    enum evidence evidence = found.evidence;
    if (evidence == EVIDENCE_CFI)
        return STATED_AT_RUN_TIME;
    if ((evidence == EVIDENCE_PATH || evidence == EVIDENCE_TAIL_JUMP) &&
        !row_is_refuted(walk, row, evidence == EVIDENCE_TAIL_JUMP)) {
        walk->witness = found.witness;
        return INFERRED_FROM_STATE;
    }
    /* Were fp an outer function's, this frame's return address would lie between sp and fp. */
    if (evidence != EVIDENCE_OWNS_FP && !prologue_proves_fp(walk, found.frame_size) &&
        (evidence == EVIDENCE_FP_UNSAFE || !no_return_address_below(walk, walk->frame.fp)))
        return INFERRED_NOTHING;
    set_row_by_fp(walk, row);
    return INFERRED_FROM_STATE;
}

/* Not inlined, so that the window is not on the stack under a search in a binary's code. */
__attribute__((noinline)) enum inference usp_infer_generated(struct walk *walk, struct row *row)
{
    struct window window = {{read_through_window}, walk->space, .reading = CODE_CERTAIN};
    read_through_window(&window.reader, walk->frame.pc);
    enum code_reading reading = window.reading;
    /* Without its instructions, an interrupted frame may hold its return address in a register. */
    if (reading == CODE_UNREAD)
        return walk->frame.interrupted
                   ? INFERRED_NOTHING
                   : weigh(walk, (struct follow_finding){.evidence = EVIDENCE_NONE}, row);
    enum inference inference = weigh(walk, find_evidence(walk, &window, row), row);
    bool in_doubt = inference == INFERRED_FROM_STATE && walk->frame.interrupted &&
                    reading == CODE_LIKELY && may_skip_caller(walk, row);
    return in_doubt ? INFERRED_NOTHING : inference;
}
