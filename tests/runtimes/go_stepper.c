/* Usage: go_stepper SCRATCH_FOLDER STATIC_PROGRAM ARGUMENT...
 *
 * Steps through a Go program's main.once under qemu-user, by its gdb stub, and walks the stack at
 * every instruction. The true stack comes from watching calls and returns. Prints the line
 * "EXACT CUT_SHORT WRONG", in steps, and each step that was not exact to stderr.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtimes/go/table/function.h"
#include "target/walk.h"

enum { MAX_DEPTH = 256, BLOCK_SIZE = 1024, BLOCKS = 64 };
enum verdict { EXACT, CUT_SHORT, WRONG, VERDICTS };

struct guest {
    const struct arch *arch;
    struct go_program go;
    struct layout *layout;
    int socket;
    FILE *replies;
    struct registers registers;
    struct {
        uint64_t address;
        uint8_t bytes[BLOCK_SIZE];
    } blocks[BLOCKS]; /* read since the last step */
    size_t block_count;
    uint64_t truth[MAX_DEPTH]; /* return addresses, outermost first */
    size_t depth;
};

static G_GNUC_PRINTF(2, 3) const char *ask(struct guest *guest, const char *format, ...)
{
    static char *reply;
    static size_t capacity;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *request = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    uint8_t sum = 0;
    for (const char *next = request; *next; next++)
        sum += *next;
    dprintf(guest->socket, "+$%s#%02x", request, sum);
    if (getdelim(&reply, &capacity, '#', guest->replies) < 0)
        g_error("the guest has gone");
    return strchr(reply, '$') + 1;
}

static unsigned hex_digit(char digit)
{
    return (digit & 0xf) + 9 * (digit >> 6);
}

static bool decode_hex(const char *text, void *out, size_t size)
{
    if (strlen(text) < 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = hex_digit(text[2 * i]) << 4 | hex_digit(text[2 * i + 1]);
    return true;
}

static const uint8_t *block_at(struct guest *guest, uint64_t address)
{
    for (size_t i = 0; i < guest->block_count; i++)
        if (guest->blocks[i].address == address)
            return guest->blocks[i].bytes;
    guest->block_count %= BLOCKS;
    uint8_t *bytes = guest->blocks[guest->block_count].bytes;
    if (!decode_hex(ask(guest, "m%lx,%x", address, BLOCK_SIZE), bytes, BLOCK_SIZE))
        return NULL;
    guest->blocks[guest->block_count++].address = address;
    return bytes;
}

static bool read_guest(void *guest, uint64_t address, void *out, size_t size)
{
    for (size_t i = 0; i < size; i++, address++) {
        const uint8_t *block = block_at(guest, address - address % BLOCK_SIZE);
        if (!block)
            return false;
        ((uint8_t *)out)[i] = block[address % BLOCK_SIZE];
    }
    return true;
}

static void resume(struct guest *guest, const char *how)
{
    const char *reply = ask(guest, "%s", how);
    uint64_t values[REGISTER_COUNT] = {0};
    if (!g_str_has_prefix(reply + 1, "05") ||
        !decode_hex(ask(guest, "g"), values, guest->arch->register_count * sizeof *values))
        g_error("the guest did not stop as it should");
    /* gdb numbers rbx and rdx the other way round from DWARF. */
    for (unsigned i = 0; i < guest->arch->register_count; i++)
        register_set(&guest->registers, i,
                     values[guest->arch == &usp_x86_64 && (i == 1 || i == 3) ? 4 - i : i]);
    guest->block_count = 0;
}

static void step(struct guest *guest)
{
    const struct arch *arch = guest->arch;
    const uint64_t *now = guest->registers.value;
    uint64_t pc = now[arch->pc], sp = now[arch->sp], link = now[arch->ra];
    resume(guest, "s");
    if (arch->has_link_register)
        link = now[arch->ra] == pc + 4 ? pc + 4 : 0;
    else if (now[arch->sp] != sp - 8 || !read_guest(guest, sp - 8, &link, sizeof link))
        link = 0;
    if (link > pc && link < pc + 8 && (now[arch->pc] < pc || now[arch->pc] > link)) {
        g_assert_cmpuint(guest->depth, <, MAX_DEPTH);
        guest->truth[guest->depth++] = link;
        return;
    }
    /* Not only the last: a stack that has grown is resumed by a jump. */
    for (size_t i = guest->depth; i-- > 0;) {
        if (guest->truth[i] == now[arch->pc]) {
            guest->depth = i;
            return;
        }
    }
}

static struct go_function function_at(const struct guest *guest, uint64_t address)
{
    struct go_function function;
    return usp_go_function_at(&guest->go, address, &function) ? function
                                                              : (struct go_function){.name = "C"};
}

static void run_to(struct guest *guest, uint64_t address)
{
    ask(guest, "Z0,%lx,1", address);
    resume(guest, "c");
    ask(guest, "z0,%lx,1", address);
}

/* Steps are slow, so long functions that switch no stack are run through. */
static void advance(struct guest *guest, const char *function)
{
    static const char *const long_ones[] = {"runtime.newstack",
                                            "runtime.newextram",
                                            "runtime.(*mheap).allocSpan",
                                            "runtime.profilealloc",
                                            "runtime.memclrNoHeapPointersChunked",
                                            "runtime.lock2",
                                            "runtime.unlock2",
                                            "runtime.casgstatus",
                                            NULL};
    if (!g_strv_contains(long_ones, function)) {
        step(guest);
        return;
    }
    /* newstack never returns, but resumes the caller of morestack. */
    guest->depth -= g_str_equal(function, "runtime.newstack") ? 2 : 1;
    run_to(guest, guest->truth[guest->depth]);
}

static struct walked_stack walk(struct guest *guest)
{
    static uint64_t frames[MAX_DEPTH];
    struct walked_stack stack = {.frames = frames};
    layout_walk(guest->layout, &guest->registers,
                &(struct memory){.read = read_guest, .context = guest}, WALK_FAST, &stack,
                MAX_DEPTH);
    return stack;
}

static enum verdict judge(struct guest *guest)
{
    struct walked_stack stack = walk(guest);
    for (size_t i = 1; i < stack.depth; i++)
        if (i > guest->depth || frame_word_pc(stack.frames[i]) != guest->truth[guest->depth - i])
            return WRONG;
    if (stack.end != UNSPOOL_END_WHOLE)
        return CUT_SHORT;
    const char *root = function_at(guest, frame_word_lookup_pc(stack.frames[stack.depth - 1])).name;
    return stack.depth == guest->depth + 1 || g_str_equal(root, "runtime.morestack") ||
                   g_str_equal(root, "runtime.mcall")
               ? EXACT
               : WRONG;
}

static uint64_t address_of(const struct guest *guest, const char *name)
{
    struct go_function function;
    for (uint32_t i = 0; usp_go_function(&guest->go, i, &function); i++)
        if (g_str_equal(function.name, name))
            return function.start;
    g_error("there is no %s", name);
}

/* The runtime would preempt a goroutine that is this slow at every call. */
static void copy_without_preemption(const struct guest *guest, struct bytes file, const char *path)
{
    g_autofree uint8_t *copy = g_memdup2(file.data, file.size);
    uint64_t offset = address_of(guest, "runtime.retake") - guest->go.text_start;
    const uint32_t return_instruction = guest->arch == &usp_x86_64 ? 0xc3 : 0xd65f03c0;
    memcpy(copy + (guest->go.text.data - file.data) + offset, &return_instruction, 4);
    if (!g_file_set_contents_full(path, (char *)copy, file.size, 0, 0700, NULL))
        g_error("cannot write %s", path);
}

static GPid start(struct guest *guest, struct bytes file, char **arguments)
{
    if (chdir(arguments[0]) != 0)
        g_error("cannot enter %s", arguments[0]);
    copy_without_preemption(guest, file, "guest");
    unlink("stub");
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, guest->arch == &usp_x86_64 ? "qemu-x86_64" : "qemu-aarch64",
                            "-E", "GOGC=off", "-g", "stub", "guest", "once", NULL);
    g_strv_builder_addv(builder, (const char **)arguments + 2);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    GPid pid;
    if (!g_spawn_async(NULL, command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, NULL,
                       NULL, &pid, NULL))
        g_error("cannot run %s", command[0]);
    const struct sockaddr_un address = {AF_UNIX, "stub"};
    guest->socket = socket(AF_UNIX, SOCK_STREAM, 0);
    while (connect(guest->socket, (const struct sockaddr *)&address, sizeof address) != 0) {
        g_assert_cmpint(waitpid(pid, NULL, WNOHANG), ==, 0);
        g_usleep(1000);
    }
    guest->replies = fdopen(guest->socket, "r");
    return pid;
}

static void map_code(struct guest *guest, struct binary *binary)
{
    guest->layout = layout_new(0, binary->elf.machine);
    Elf64_Phdr segment;
    for (size_t i = 0; usp_elf_segment(&binary->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
            layout_map(guest->layout,
                       &(struct mapped_file){.start = segment.p_vaddr,
                                             .end = segment.p_vaddr + segment.p_memsz,
                                             .offset = segment.p_offset,
                                             .inode = 1,
                                             .path = binary->path},
                       binary);
}

int main(int count, char **arguments)
{
    static struct guest guest;
    struct binary *binary = count > 2 ? binary_open(arguments[2], NULL) : NULL;
    if (!binary || !usp_go_open(&guest.go, &binary->elf))
        return 2;
    guest.arch = usp_arch_for(binary->elf.machine);
    map_code(&guest, binary);
    GPid pid = start(&guest, binary->elf.file, arguments + 1);

    run_to(&guest, address_of(&guest, "main.once"));
    struct walked_stack outer = walk(&guest);
    g_assert_cmpint(outer.end, ==, UNSPOOL_END_WHOLE);
    while (--outer.depth)
        guest.truth[guest.depth++] = frame_word_pc(outer.frames[outer.depth]);

    unsigned steps[VERDICTS] = {0};
    for (size_t base = guest.depth; guest.depth >= base;) {
        enum verdict verdict = judge(&guest);
        steps[verdict]++;
        uint64_t pc = guest.registers.value[guest.arch->pc];
        const char *function = function_at(&guest, pc).name;
        if (verdict != EXACT)
            fprintf(stderr, "%s at %lx in %s\n", verdict == WRONG ? "wrong" : "cut short", pc,
                    function);
        advance(&guest, function);
    }
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    printf("%u %u %u\n", steps[EXACT], steps[CUT_SHORT], steps[WRONG]);
    return 0;
}
