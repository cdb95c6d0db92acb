/* Which kernels the eBPF sampler must keep off. No probe can tell: the machine would hang. */
#pragma once

/* From uname's two strings. NULL if there is none. */
const char *kernel_problem(const char *release, const char *version);
