/* Which kernels the eBPF sampler must keep off. No probe can tell: the symptom
 * is a hung machine. */
#pragma once

/* From uname's two strings. NULL if there is none. */
const char *kernel_problem(const char *release, const char *version);
