/* V8's step, as eBPF runs it. */
#include "runtimes/v8/walk.h"

#define RUNTIME_PROCESS struct v8_process
#define RUNTIME_STEP    v8_step
