/* Labels for a process's cgroup, and for its program's build and root directory. */
#include "record/labels.h"

#include "image/build_id.h"
#include "profile/source.h"

uint32_t process_labels(struct profile *profile, const char *cgroup, const struct binary *program)
{
    uint32_t labels = cgroup ? profile_with_label(profile, 0, "cgroup", cgroup) : 0;
    char text[BUILD_ID_TEXT_SIZE];
    if (program && usp_build_id_format(program->build_id, text))
        labels = profile_with_label(profile, labels, "build_id", text);
    if (program && program->root >= 0)
        labels = profile_with_label(profile, labels, FOREIGN_ROOT_LABEL, "true");
    return labels;
}
