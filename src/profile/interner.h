/* Interns byte strings: each distinct one gets a small integer id.
 *
 * Ids count up from 0 in order of arrival. A value is copied once and never moves. The copy is
 * aligned to 8 bytes and followed by a NUL. Structs used as values must have no padding.
 */
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

struct interner;

struct interner *interner_new(void);
void interner_free(struct interner *interner);
typedef struct interner Interner; /* for g_autoptr */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Interner, interner_free)

/* The value's id, which equals the count before the call if the value is new. */
uint32_t interner_add(struct interner *interner, const void *value, size_t size);

uint32_t interner_count(const struct interner *interner);
const void *interner_value(const struct interner *interner, uint32_t id);
size_t interner_size(const struct interner *interner, uint32_t id);
