/* Asks a store about one measure, as measures.h says that it is kept. */
#pragma once

#include "store/answer.h"

/* As a store's sum(), with weights in the question's measure. It ignores the focus and
 * the group key. */
bool measured_sums(struct store *store, const struct question *question, const char *const *keys,
                   GArray *sums, GError **error);
