/* Finds a destination's type in the registry, and opens it. */
#include "store/destination.h"

/* A location that no type accepts is the path of a local store. */
static const struct destination_type *type_of(const struct destination_options *options)
{
#define ADDRESS(name) &name##_type,
    static const struct destination_type *const types[] = {DESTINATION_TYPES(ADDRESS)};
    for (size_t i = 0; !options->type && i < G_N_ELEMENTS(types); i++)
        if (types[i]->accepts && types[i]->accepts(options->location))
            return types[i];
    return options->type ? options->type : &local_type;
}

bool destination_is_remote(const struct destination_options *options)
{
    return type_of(options) != &local_type;
}

struct destination *destination_open(const struct destination_options *options,
                                     enum store_access access, GError **error)
{
    const struct destination_type *type = type_of(options);
    if (access == STORE_WRITE || type->is_store)
        return type->open(options, access, error);
    g_set_error(error, COMMAND_ERROR, ERROR_UNSUPPORTED, "that server only receives profiles");
    return NULL;
}

void destination_close(struct destination *destination)
{
    if (destination)
        destination->close(destination);
}
