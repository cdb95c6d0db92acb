/* The call-site table of an LSDA, in the format that gcc and clang share. See lsda.h. */
#include "compat/lsda.h"

#include "rules/cfi_entry.h"

/* Each of these has one personality routine. Any other may mean something else by its LSDA. */
static bool is_in_cxx_runtime(uint64_t personality)
{
    struct module module;
    const char *slash = usp_module_find(personality, &module) ? strrchr(module.path, '/') : NULL;
    return slash &&
           (strcmp(slash, "/libstdc++.so.6") == 0 || strcmp(slash, "/libc++abi.so.1") == 0);
}

/* False if the call site has actions, or is not listed, which calls for std::terminate. Offsets
 * count from the function. */
static bool find_cleanup(struct reader lsda, uint64_t call, uint64_t *landing_pad)
{
    if (read_u8(&lsda) != POINTER_OMITTED) /* another base for landing pads */
        return false;
    if (read_u8(&lsda) != POINTER_OMITTED) /* the table of types */
        read_uleb128(&lsda);
    uint8_t encoding = read_u8(&lsda);
    struct reader sites = reader_over(read_bytes(&lsda, read_uleb128(&lsda)));
    const struct cfi no_bases = {0};
    while (sites.left && encoding <= POINTER_FORMAT_MASK) {
        uint64_t start = usp_cfi_read_pointer(&no_bases, &sites, encoding, 0);
        uint64_t size = usp_cfi_read_pointer(&no_bases, &sites, encoding, 0);
        *landing_pad = usp_cfi_read_pointer(&no_bases, &sites, encoding, 0);
        bool has_actions = read_uleb128(&sites);
        if (call < start + size)
            return call >= start && !sites.failed && !(has_actions && *landing_pad);
    }
    return false;
}

void usp_lsda_foresee(const struct elf *elf, uint64_t address, struct plan *plan)
{
    uint64_t personality = plan_personality(plan), landing_pad = 0;
    if (!personality || !is_in_cxx_runtime(personality) ||
        (plan->lsda && !find_cleanup(reader_over(usp_elf_bytes_at(elf, plan->lsda - elf->bias)),
                                     address - plan->function, &landing_pad)))
        return;
    plan->foreseen_personality = personality;
    plan->cleanup = landing_pad ? plan->function + landing_pad : 0;
}
