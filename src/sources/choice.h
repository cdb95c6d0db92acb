/* Which sampler a session gets. Each is tried: no sysctl or capability is taken as proof. */
#pragma once

#include "sources/sampler.h"

/* Starts the one that the options name, or else the best that works. Sets the setup's period. */
struct sampler *choose_sampler(struct sampler_setup *setup, const struct sampler_type **chosen,
                               GError **error);
