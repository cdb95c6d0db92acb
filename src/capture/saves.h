/* The cursor's fast step. A plain row finds the CFA from one register, and each saved register at a
 * fixed place below it. Such rows are kept as short lists of saves, and the rest are the walker's.
 */
#pragma once

#include "capture/module_record.h"
#include "walk/walk.h"

/* The module that holds the frame's code, or NULL if none does whose rows can be kept. */
const struct module_record *usp_saves_module(const struct frame *frame);

/* As usp_walk_next on the general path, for a frame in `*module`, which becomes its caller's.
 * Leaves the walk's `code` stale. False, with nothing changed, unless the step is plain in every
 * way. */
bool usp_saves_step(struct walk *walk, const struct module_record **module);
