/* Compiles a binary's table from a cold start, and prints its size in bytes. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "rules/table.h"
#include "rules/unwind_info.h"

int main(int argc, char **argv)
{
    struct stat status;
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    if (fd < 0 || fstat(fd, &status) != 0)
        return 2;
    const uint8_t *file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    struct unwind_info info;
    if (file == MAP_FAILED || usp_elf_open(&info.elf, (struct bytes){file, status.st_size}))
        return 2;
    usp_unwind_info_open(&info, usp_arch_for(info.elf.machine));
    uint32_t *table = usp_unwind_info_compile(&info);
    if (!table)
        return 1;
    printf("%zu\n", table[TABLE_SIZE] * sizeof *table);
    free(table);
    return 0;
}
