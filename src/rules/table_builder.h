/* Makes a compact table from ranges of addresses and their rules. Unlike its neighbours, this
 * allocates: capture inside a process never builds a table.
 */
#pragma once

#include "rules/table.h"

struct table_builder;

/* NULL if memory ran out. */
struct table_builder *usp_table_builder_new(void);

/* Ranges may come in any order, though ascending is fastest. Where two overlap, the one that
 * starts first holds. A failure shows in usp_table_builder_finish. */
void usp_table_builder_add(struct table_builder *builder, uint64_t start, uint64_t end,
                           struct rule rule);

/* Frees the builder. Returns a table for the caller to free(), or NULL if memory ran out or the
 * addresses span more than 4 GiB. */
uint32_t *usp_table_builder_finish(struct table_builder *builder);
