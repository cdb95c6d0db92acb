/* PHP: recognises it by the symbols that it exports, and places the frames that walk.h finds.
 *
 * Each frame of PHP code that C calls has a call of execute_ex to itself.
 */
#include "runtimes/exports.h"
#include "runtimes/php/walk.h"
#include "runtimes/runtime.h"

/* Addresses are link-time ones. */
struct php_binary {
    uint64_t globals;
    Elf64_Sym loop;
    bool is_folded; /* all of the file's code is the interpreter's */
    char problem[]; /* empty if there is none */
};

static bool is_used_by(const struct elf *program)
{
    return exports_mention(program, "zend_call_function");
}

static bool has_known_layout(const struct elf *elf)
{
    Elf64_Shdr section;
    if (elf->machine != EM_X86_64 || !usp_elf_find_section(elf, ".rodata", &section))
        return false;
    struct bytes constants = usp_elf_section_bytes(elf, &section);
    return constants.size &&
           memmem(constants.data, constants.size, PHP_BUILD_ID, sizeof PHP_BUILD_ID);
}

static void *open_binary(struct binary *binary)
{
    const struct elf *elf = &binary->elf;
    if (!is_used_by(elf) || !exports_find(elf, "zend_call_function").st_value)
        return NULL;
    uint64_t globals = exports_find(elf, "executor_globals").st_value;
    g_autofree char *problem =
        globals && has_known_layout(elf)
            ? g_strdup("")
            : g_strdup_printf("%s shows native frames only, since its PHP is not 8.2 for x86-64 "
                              "without thread safety",
                              binary->path);
    struct php_binary *php = g_malloc0(sizeof *php + strlen(problem) + 1);
    memcpy(php->problem, problem, strlen(problem) + 1);
    php->globals = globals;
    php->loop = exports_find(elf, "execute_ex");
    g_autofree char *name = g_path_get_basename(binary->path);
    php->is_folded = g_str_has_prefix(name, "php") || g_str_has_prefix(name, "libphp");
    return php;
}

static bool expect(const void *data, uint64_t bias, void *walk_data)
{
    const struct php_binary *php = data;
    *(struct php_process *)walk_data =
        (struct php_process){.globals = php->globals + bias, .hash_seed = runtime_hash_seed()};
    return !*php->problem;
}

static void attach(struct runtime_process *process)
{
    process->walk_data = NULL;
    if (!process->module_count)
        return;
    const struct php_binary *php = process->modules->data;
    if (!process->state)
        process->state = g_new(struct php_process, 1);
    if (expect(php, process->modules->bias, process->state))
        process->walk_data = process->state;
    else
        process->problem = php->problem;
}

static enum runtime_walk_end walk(struct runtime_walker *walker)
{
    static struct php_walk state;
    return php_walk(walker, &state);
}

static size_t describe(struct runtime_process *process, const struct runtime_frame *frame,
                       struct runtime_call *calls)
{
    (void)process;
    return site_describe(frame->code, calls);
}

static unsigned role(const struct runtime_process *process, const struct mapping *mapping,
                     uint64_t pc)
{
    if (!mapping || !process->walk_data || mapping->binary != process->modules->binary)
        return 0;
    const struct php_binary *php = process->modules->data;
    if (pc - mapping->bias - php->loop.st_value < php->loop.st_size)
        return ROLE_INTERNAL | ROLE_LOOP;
    return php->is_folded ? ROLE_INTERNAL : 0;
}

/* The outermost frame has no loop if it is written in C, as a shutdown function may be. */
static void place(struct runtime_process *process, struct runtime_frame *frames, size_t count,
                  const struct walked_stack *native)
{
    runtime_place_at_loops(process, frames, count, native);
    runtime_place_outermost(process, &frames[count - 1], native);
}

const struct runtime php_runtime = {
    .name = "php",
    .title = "PHP",
    .open_binary = open_binary,
    .is_used_by = is_used_by,
    .expect = expect,
    .attach = attach,
    .walk_data_size = sizeof(struct php_process),
    .walk = walk,
    .describe = describe,
    .role = role,
    .place = place,
    .missing_note = "some stacks show execute_ex in place of PHP frames that could not be read",
};
