/* The labels that a recording gives to a process's samples. */
#pragma once

#include "profile/profile.h"
#include "target/binary.h"

/* A label set. Either may be NULL. */
uint32_t process_labels(struct profile *profile, const char *cgroup, const struct binary *program);
