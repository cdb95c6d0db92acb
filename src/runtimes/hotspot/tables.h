/* The tables in which HotSpot describes its own C++ types, for debuggers. */
#pragma once

#include "runtimes/runtime.h"

/* The link-time addresses of the exported variables that lead to them. */
struct hotspot_exports {
    uint64_t addresses[15];
    bool are_all_there;
};

struct hotspot_exports hotspot_find_exports(const struct elf *elf);

/* Maps "Type::field" to its offset, or to its address if it is static; "Type" to its size; and a
 * constant's name to its value. */
GHashTable *hotspot_read_tables(const struct hotspot_exports *exports, const struct elf *elf,
                                uint64_t bias, const struct memory *memory);

/* Reads a JVM by the names in its tables. */
struct hotspot_reader {
    GHashTable *tables;
    const struct memory *memory;
    const char *missing; /* the first name that the tables lacked */
};

/* `names` are alternatives, with a space between them. 0 if the tables have none. */
uint64_t hotspot_look_up(struct hotspot_reader *reader, const char *names);

/* An unsigned number of 1 to 8 bytes; 0 if it can't be read. */
uint64_t hotspot_read(const struct memory *memory, uint64_t address, size_t size);

/* The same for a field of the object at `address`, which is 0 for a static one. */
uint64_t hotspot_read_field(struct hotspot_reader *reader, uint64_t address, const char *names,
                            size_t size);

/* NULL if that can't be read, or is implausibly much. The caller frees it. */
void *hotspot_read_array(const struct memory *memory, uint64_t address, uint64_t size);
