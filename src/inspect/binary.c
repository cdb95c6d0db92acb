/* Measures a binary's unwind information, frame pointers and names against its code. */
#include "inspect/inspect.h"

#include <stdlib.h>

#include "arch/decode.h"
#include "inspect/spans.h"
#include "rules/table.h"
#include "runtimes/table.h"
#include "target/walk.h"

/* Naming every address would read all of the DWARF. This many give a share to about a point. */
enum { NAME_PROBES = 2000 };

struct survey {
    const struct unwind_info *info;
    const struct instruction_set *instructions;
    const struct runtime_table *table; /* may be NULL */
    GArray *code, *functions;
    GArray *framed; /* where the rules show a frame record, as a frame pointer needs */
};

static bool holds_frame_record(const struct arch *arch, const struct row *row)
{
    struct rule rule = usp_row_pack(arch, row);
    /* A function that realigns its stack copies its return address, to keep the chain whole. */
    if (rule.kind == RULE_COMPLEX && row->columns[arch->fp].kind == LOCATION_EXPRESSION)
        return !row->is_signal_frame;
    /* GCC for AArch64 gives the CFA from sp even when it keeps a frame pointer. */
    bool may_be_framed = rule.kind == RULE_FP || (rule.kind == RULE_SP && arch->has_link_register);
    return may_be_framed && rule.ra_offset && rule.fp_offset == rule.ra_offset + arch->word_size;
}

static bool survey_row(void *context, uint64_t start, uint64_t end, const struct row *row)
{
    struct survey *survey = context;
    if (holds_frame_record(survey->info->arch, row))
        spans_add(survey->framed, start, end);
    return true;
}

static void survey_cfi(struct survey *survey, const struct cfi *cfi, GArray *functions)
{
    struct fde fde = {0};
    for (size_t offset = 0; cfi->section.size && usp_cfi_next_fde(cfi, &offset, &fde);)
        if (spans_overlap(survey->code, (struct span){fde.start, fde.start + 1}) &&
            usp_cfi_visit_rows(cfi, &fde, survey_row, survey))
            spans_add(functions, fde.start, fde.end);
}

static void survey_sframe(struct survey *survey, GArray *functions)
{
    const struct sframe *sframe = &survey->info->sframe;
    uint64_t start, end;
    for (uint32_t i = 0; i < sframe->function_count; i++)
        if (usp_sframe_function(sframe, i, &start, &end))
            spans_add(functions, start, end);
    usp_sframe_visit_rows(sframe, survey_row, survey);
}

static void add_framed(void *framed, uint64_t start, uint64_t end)
{
    spans_add(framed, start, end);
}

static void survey_runtime(struct survey *survey, GArray *functions)
{
    const struct runtime_table *table = survey->table;
    struct table_function function;
    for (uint32_t i = 0; table && i < table->function_count; i++)
        if (table->function(table, i, &function, add_framed, survey->framed))
            spans_add(functions, function.start, function.end);
}

static GArray *find_code(const struct elf *elf)
{
    GArray *code = spans_new();
    Elf64_Shdr section;
    for (size_t i = 0; usp_elf_section(elf, i, &section); i++)
        if (section.sh_flags & SHF_EXECINSTR)
            spans_add(code, section.sh_addr,
                      section.sh_addr + usp_elf_section_bytes(elf, &section).size);
    Elf64_Phdr segment;
    for (size_t i = 0; !elf->sections.size && usp_elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
            spans_add(code, segment.p_vaddr,
                      segment.p_vaddr + usp_elf_segment_bytes(elf, &segment).size);
    spans_merge(code);
    return code;
}

static struct bytes bytes_of(const struct survey *survey, struct span span)
{
    return bytes_slice(usp_elf_bytes_at(&survey->info->elf, span.start), 0, span.end - span.start);
}

static bool is_padding(const struct survey *survey, struct span gap)
{
    struct bytes code = bytes_of(survey, gap);
    struct instruction next;
    for (size_t at = 0; at < code.size; at += next.length) {
        if (code.data[at] == 0)
            next.length = 1;
        else if (!survey->instructions->decode(code, at, &next) ||
                 (next.flow != FLOW_PADDING && next.flow != FLOW_TRAP))
            return false;
    }
    return true;
}

/* Replaces the code with the same, less the gaps in `covered` that only pad. */
static void drop_padding(struct survey *survey, const GArray *covered)
{
    g_autoptr(GArray) sections = g_steal_pointer(&survey->code);
    survey->code = spans_new();
    for (size_t i = 0; i < sections->len; i++) {
        struct span rest = SPAN_AT(sections, i);
        for (size_t next = spans_search(covered, rest.start); rest.start < rest.end; next++) {
            struct span run =
                next < covered->len ? SPAN_AT(covered, next) : (struct span){rest.end, rest.end};
            struct span gap = {rest.start, CLAMP(run.start, rest.start, rest.end)};
            rest.start = MIN(run.end, rest.end);
            spans_add(survey->code, is_padding(survey, gap) ? gap.end : gap.start, rest.start);
        }
    }
    spans_merge(survey->code);
}

static uint64_t code_within(const struct survey *survey, const GArray *spans)
{
    uint64_t size = 0;
    for (size_t i = 0; i < spans->len; i++)
        size += spans_overlap(survey->code, SPAN_AT(spans, i));
    return size;
}

static void measure_sources(struct survey *survey, struct inspection *inspection)
{
    const struct unwind_info *info = survey->info;
    GArray *by_source[SOURCE_COUNT];
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        by_source[i] = spans_new();
    survey_cfi(survey, &info->eh_frame, by_source[SOURCE_EH_FRAME]);
    survey_cfi(survey, &info->debug_frame, by_source[SOURCE_DEBUG_FRAME]);
    survey_sframe(survey, by_source[SOURCE_SFRAME]);
    survey_runtime(survey, by_source[SOURCE_RUNTIME]);
    spans_merge(survey->framed);

    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        g_array_append_vals(survey->functions, by_source[i]->data, by_source[i]->len);
        spans_merge(by_source[i]);
        inspection->sources[i].covered = code_within(survey, by_source[i]);
        g_array_unref(by_source[i]);
    }
    spans_sort(survey->functions);
    g_autoptr(GArray) covered = g_array_copy(survey->functions);
    spans_merge(covered);
    drop_padding(survey, covered);
    inspection->code = spans_size(survey->code);
    inspection->covered = code_within(survey, covered);

    Elf64_Shdr section;
    inspection->sources[SOURCE_EH_FRAME].size =
        usp_elf_find_section(&info->elf, ".eh_frame", &section) ? section.sh_size
                                                                : info->eh_frame.section.size;
    inspection->sources[SOURCE_DEBUG_FRAME].size = info->debug_frame.section.size;
    inspection->sources[SOURCE_SFRAME].size = info->sframe.functions.size + info->sframe.rows.size;
    inspection->sources[SOURCE_RUNTIME].size = survey->table ? survey->table->rules_size : 0;
    inspection->sframe_version = info->sframe.version;
    inspection->runtime_section = survey->table ? survey->table->section : NULL;
}

/* On AArch64, a function may save x29 beside the link register and never point it there. */
static bool points_fp_at_its_record(const struct survey *survey, struct span function)
{
    const struct arch *arch = survey->info->arch;
    if (!arch->has_link_register || runtime_table_covers(survey->table, function.start))
        return true;
    struct bytes code = bytes_of(survey, function);
    struct instruction next;
    for (size_t at = 0; at < code.size; at += survey->instructions->min_length)
        if (survey->instructions->decode(code, at, &next) && next.move_count &&
            next.moves[0].kind == MOVE_ADD && next.moves[0].reg == arch->fp &&
            next.moves[0].base == arch->sp)
            return true;
    return false;
}

static void measure_frame_pointers(const struct survey *survey, struct inspection *inspection)
{
    uint64_t done = 0;
    for (size_t i = 0; i < survey->functions->len; i++) {
        struct span function = SPAN_AT(survey->functions, i);
        if (function.start < done || !spans_overlap(survey->code, function))
            continue; /* another source has described it */
        done = function.end;
        inspection->functions++;
        uint64_t framed = spans_overlap(survey->framed, function);
        if (framed && points_fp_at_its_record(survey, function)) {
            inspection->framed_functions++;
            inspection->framed += framed;
        }
    }
    inspection->framed = MIN(inspection->framed, inspection->covered);
}

static void measure_names(const struct survey *survey, struct unspool_symbols *symbols,
                          struct inspection *inspection)
{
    uint64_t probes[NAME_PROBES] = {0}, passed = 0;
    unsigned count = MIN(inspection->code, NAME_PROBES);
    const struct span *span = (struct span *)survey->code->data;
    for (size_t i = 0; i < count; i++) {
        uint64_t position = i * inspection->code / count;
        for (; position - passed >= span->end - span->start; span++)
            passed += span->end - span->start;
        probes[i] = span->start + position - passed;
    }
    unspool_symbols_prepare(symbols, probes, count);
    for (size_t i = 0; i < count; i++) {
        struct unspool_location location = {0};
        unspool_symbols_lookup(symbols, probes[i], &location, 1);
        inspection->named_probes += location.function != NULL;
        inspection->located_probes += location.line != 0;
    }
    inspection->probes = count;
    inspection->names = usp_symbols_sources(symbols);
    inspection->names_problem = unspool_symbols_problem(symbols);
}

/* The bits of the property that the linker sets only if every object in the binary has them. */
static uint32_t common_features(const struct elf *elf, uint32_t property)
{
    Elf64_Phdr segment;
    struct elf_note note;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++) {
        struct reader notes = reader_over(usp_elf_segment_bytes(elf, &segment));
        while (segment.p_type == PT_NOTE && usp_elf_next_note(&notes, segment.p_align, &note)) {
            struct reader list = reader_over(note.payload);
            while (note.type == NT_GNU_PROPERTY_TYPE_0 && !strcmp(note.owner, "GNU") && list.left) {
                uint64_t type = read_unsigned(&list, 4), size = read_unsigned(&list, 4);
                uint64_t padding = -size & (elf_word_size(elf) - 1);
                struct reader value = reader_over(read_bytes(&list, size + padding));
                if (type == property)
                    return read_unsigned(&value, 4);
            }
        }
    }
    return 0;
}

static void read_markings(const struct elf *elf, struct inspection *inspection)
{
    static const struct features {
        uint32_t property;
        const char *names[3]; /* by bit */
        unsigned shadow_stack_bit;
    } x86_64 = {GNU_PROPERTY_X86_FEATURE_1_AND, {"IBT", "SHSTK"}, 1},
      aarch64 = {GNU_PROPERTY_AARCH64_FEATURE_1_AND, {"BTI", "PAC", "GCS"}, 2};
    const struct features *known = elf->machine == EM_AARCH64 ? &aarch64 : &x86_64;
    uint32_t bits = common_features(elf, known->property);
    for (size_t bit = 0, count = 0; bit < G_N_ELEMENTS(known->names); bit++)
        if (known->names[bit] && (bits >> bit & 1))
            inspection->markings[count++] = known->names[bit];
    inspection->allows_shadow_stack = !elf->is_32_bit && (bits >> known->shadow_stack_bit & 1);
}

const char *inspect_obstacle(const struct elf *elf)
{
    Elf64_Shdr text;
    if (elf->type == ET_CORE)
        return "a core dump; see `unspool stack`";
    if (elf->type != ET_EXEC && elf->type != ET_DYN)
        return "not a linked program or library";
    if (!usp_arch_for(elf->machine))
        return "only x86-64, i386 and AArch64 are supported";
    if (usp_elf_find_section(elf, ".text", &text) && text.sh_type == SHT_NOBITS)
        return "a debug file, with no code; inspect the binary that it belongs to";
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && segment.p_filesz &&
            !usp_elf_segment_bytes(elf, &segment).data)
            return "the file is cut short";
    return elf->segments.size ? NULL : "its program headers are missing or damaged";
}

struct inspection inspect_binary(struct binary *binary)
{
    const struct unwind_info *info = binary_unwind_info(binary);
    struct inspection inspection = {.binary = binary, .cpu = info->arch->name};
    g_autoptr(GArray) functions = spans_new();
    g_autoptr(GArray) framed = spans_new();
    struct survey survey = {.info = info,
                            .instructions = instruction_set_of(info->arch),
                            .table = binary_runtime_table(binary),
                            .code = find_code(&info->elf),
                            .functions = functions,
                            .framed = framed};

    measure_sources(&survey, &inspection);
    measure_frame_pointers(&survey, &inspection);
    if (binary_symbols(binary))
        measure_names(&survey, binary_symbols(binary), &inspection);
    read_markings(&info->elf, &inspection);
    g_array_unref(survey.code);

    uint32_t *table = usp_unwind_info_compile(info);
    inspection.table_size = table ? table[TABLE_SIZE] * sizeof *table : 0;
    free(table);
    return inspection;
}
