/* Names the code of arbitrary bytes: every reader of ours, and libdw as we drive it. */
#include <fcntl.h>

#include "image/names.h"
#include "support/fuzz.h"
#include "symbols/symbols.h"

enum { ADDRESSES = 64, CHAIN = 4 };

static volatile size_t touched;

static void name_section(struct unspool_symbols *symbols, const Elf64_Shdr *section)
{
    for (uint64_t i = 0; i < ADDRESSES; i++) {
        uint64_t address = section->sh_addr + section->sh_size * i / ADDRESSES;
        struct unspool_location chain[CHAIN];
        int length = unspool_symbols_lookup(symbols, address, chain, CHAIN);
        for (int depth = 0; depth < length && depth < CHAIN; depth++)
            touched = strlen(chain[depth].function ? chain[depth].function : "") +
                      strlen(chain[depth].file ? chain[depth].file : "");
    }
    struct elf_name name;
    usp_elf_name_at(usp_symbols_elf(symbols), section->sh_addr, &name);
    usp_symbols_function_start(symbols, section->sh_addr);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* The working folder is the root, so paths in the input lead nowhere else. */
    static int root = -1;
    if (root < 0)
        root = open(".", O_PATH | O_DIRECTORY);
    struct symbols_origin origin = {
        .bytes = {data, size},
        .fd = -1,
        .root_fd = root,
        .flags = UNSPOOL_SYMBOLS_NO_THREADS | UNSPOOL_SYMBOLS_NO_NETWORK,
    };
    const char *why;
    struct unspool_symbols *symbols = usp_symbols_open(&origin, &why);
    if (!symbols)
        return 0;
    Elf64_Shdr section;
    for (size_t i = 0; i < 64 && usp_elf_section(usp_symbols_elf(symbols), i, &section); i++)
        if (section.sh_flags & SHF_EXECINSTR)
            name_section(symbols, &section);
    uint64_t start, length;
    usp_symbols_find_function(symbols, "second", &start, &length);
    usp_symbols_debug_frame(symbols);
    unspool_symbols_close(symbols);
    return 0;
}
