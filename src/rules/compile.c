/* Goes through all of a binary's rows, and makes its table of them. */
#include "rules/table_builder.h"
#include "rules/unwind_info.h"

struct tour {
    const struct unwind_info *info;
    const struct cfi *earlier[2]; /* the sources that overrule the one being visited */
    size_t earlier_count;
    visit_row_fn *visit;
    void *context;
};

static bool visit_unless_overruled(void *context, uint64_t start, uint64_t end,
                                   const struct row *row)
{
    const struct tour *tour = context;
    struct fde fde;
    for (size_t i = 0; i < tour->earlier_count; i++)
        if (usp_cfi_find_fde(tour->earlier[i], start, &fde))
            return true;
    if (unwind_info_runtime_rule(tour->info, start).kind == RULE_NONE)
        tour->visit(tour->context, start, end, row);
    return true;
}

static void visit_cfi(struct tour *tour, const struct cfi *cfi)
{
    /* The index gives the functions in order, which spares the builder a sort. */
    struct fde fde = {0};
    size_t indexed = cfi_index_count(cfi);
    for (size_t i = 0; i < indexed; i++)
        if (usp_cfi_indexed_fde(cfi, i, &fde))
            usp_cfi_visit_rows(cfi, &fde, visit_unless_overruled, tour);
    for (size_t offset = 0; !indexed && usp_cfi_next_fde(cfi, &offset, &fde);)
        usp_cfi_visit_rows(cfi, &fde, visit_unless_overruled, tour);
    tour->earlier[tour->earlier_count++] = cfi;
}

void usp_unwind_info_visit_rows(const struct unwind_info *info, visit_row_fn *visit, void *context)
{
    struct tour tour = {.info = info, .visit = visit, .context = context};
    visit_cfi(&tour, &info->eh_frame);
    visit_cfi(&tour, &info->debug_frame);
    usp_sframe_visit_rows(&info->sframe, visit_unless_overruled, &tour);
}

struct compilation {
    const struct arch *arch;
    struct table_builder *builder;
};

static bool add_row(void *context, uint64_t start, uint64_t end, const struct row *row)
{
    const struct compilation *compilation = context;
    usp_table_builder_add(compilation->builder, start, end, usp_row_pack(compilation->arch, row));
    return true;
}

uint32_t *usp_unwind_info_compile(const struct unwind_info *info)
{
    struct compilation compilation = {info->arch, usp_table_builder_new()};
    if (!compilation.builder)
        return NULL;
    if (info->runtime)
        info->runtime->add_rules(info->runtime, compilation.builder);
    usp_unwind_info_visit_rows(info, add_row, &compilation);
    return usp_table_builder_finish(compilation.builder);
}
