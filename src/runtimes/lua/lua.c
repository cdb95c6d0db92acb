/* Lua 5.4: recognises it by `lua_ident`, and names and places the frames that walk.h finds.
 *
 * All of Lua's own native frames are folded, so a frame need only be on the right side of each
 * stretch of foreign code. Such a stretch starts at a C function that the walk has seen called.
 */
#include "runtimes/exports.h"
#include "runtimes/lua/walk.h"
#include "runtimes/runtime.h"

struct lua_binary {
    struct lua_process process; /* with a link-time address */
    char *problem;
};

/* luaD_rawrunprotected() is not exported, but setjmp() makes it reload its arguments:
 * mov (%rsp),%rdi; mov 16(%rsp),%rax; call *%rax. Returns the address after that, or 0. */
static uint64_t find_protected_return(const struct elf *elf)
{
    static const uint8_t call[] = {0x48, 0x8b, 0x3c, 0x24, 0x48, 0x8b,
                                   0x44, 0x24, 0x10, 0xff, 0xd0};
    Elf64_Shdr section;
    if (!usp_elf_find_section(elf, ".text", &section))
        return 0;
    struct bytes text = usp_elf_section_bytes(elf, &section);
    const uint8_t *found = text.size ? memmem(text.data, text.size, call, sizeof call) : NULL;
    if (!found)
        return 0;
    size_t end = found - text.data + sizeof call;
    return memmem(text.data + end, text.size - end, call, sizeof call) ? 0 : section.sh_addr + end;
}

/* Returns NULL, or what is wrong with it. */
static const char *examine(struct lua_binary *lua, const struct binary *binary)
{
    char ident[sizeof "$LuaVersion: Lua 5.4.4"] = "";
    bytes_copy(exports_bytes(&binary->elf, "lua_ident"), 0, ident, sizeof ident);
    if (memcmp(ident, "$LuaVersion: Lua 5.4.4 ", sizeof ident) != 0)
        return "not 5.4.4";
    if (binary->elf.machine != EM_X86_64)
        return "not for x86-64";
    g_autofree char *name = g_path_get_basename(binary->path);
    if (!g_str_has_prefix(name, "lua") && !g_str_has_prefix(name, "liblua"))
        return "linked into other code";
    lua->process = (struct lua_process){find_protected_return(&binary->elf), runtime_hash_seed()};
    return lua->process.protected_return ? NULL : "an unknown build";
}

static bool is_used_by(const struct elf *program)
{
    return exports_mention(program, "LUA_5.4") || exports_mention(program, "lua_newuserdatauv");
}

static void *open_binary(struct binary *binary)
{
    if (!exports_mention(&binary->elf, "lua_ident") ||
        !exports_find(&binary->elf, "lua_ident").st_value)
        return NULL;
    struct lua_binary *lua = g_new0(struct lua_binary, 1);
    const char *fault = examine(lua, binary);
    if (fault)
        lua->problem = g_strdup_printf("%s shows native frames only, since its Lua is %s",
                                       binary->path, fault);
    return lua;
}

static void close_binary(void *data)
{
    g_free(((struct lua_binary *)data)->problem);
    g_free(data);
}

static bool expect(const void *data, uint64_t bias, void *walk_data)
{
    const struct lua_binary *lua = data;
    struct lua_process *process = walk_data;
    *process = lua->process;
    process->protected_return += bias;
    return !lua->problem;
}

static void attach(struct runtime_process *process)
{
    process->walk_data = NULL;
    if (!process->module_count)
        return;
    if (!process->state)
        process->state = g_new(struct lua_process, 1);
    process->problem = ((const struct lua_binary *)process->modules->data)->problem;
    if (expect(process->modules->data, process->modules->bias, process->state))
        process->walk_data = process->state;
}

static enum runtime_walk_end walk(struct runtime_walker *walker)
{
    static struct lua_walk state;
    return lua_walk(walker, &state);
}

/* A chunk's name is a path after "@", a label after "=", or else the source itself. */
static const char *file_of(const char *chunk)
{
    if (*chunk == '@' || *chunk == '=')
        return chunk + 1;
    return *chunk ? "[string]" : "?";
}

static size_t describe(struct runtime_process *process, const struct runtime_frame *frame,
                       struct runtime_call *calls)
{
    (void)process;
    calls->function = NULL;
    bool is_named = site_describe(frame->code, calls);
    if (!calls->function)
        return 0;
    calls->file = frame->detail ? "[C]" : file_of(calls->file);
    if (is_named)
        return 1;
    if (frame->detail || !frame->position) {
        calls->function = frame->detail ? "[C]" : "(main)";
        return 1;
    }
    g_autofree char *file = g_path_get_basename(calls->file);
    g_autofree char *name = g_strdup_printf("<%s:%u>", file, frame->position);
    calls->function = g_intern_string(name);
    return 1;
}

static unsigned role(const struct runtime_process *process, const struct mapping *mapping,
                     uint64_t pc)
{
    const struct lua_process *lua = process->walk_data;
    if (!lua || !mapping || mapping->binary != process->modules->binary)
        return 0;
    return ROLE_INTERNAL | (pc + 1 == lua->protected_return ? ROLE_LOOP : 0);
}

static unsigned role_at(const struct runtime_process *process, uint64_t pc)
{
    return role(process, layout_find(process->layout, pc), pc);
}

/* Hosts each frame that foreign code called at the place where that code enters Lua. */
static void place(struct runtime_process *process, struct runtime_frame *frames, size_t count,
                  const struct walked_stack *native)
{
    uint64_t outermost = frames[count - 1].host;
    size_t next = count; /* the frames from here on are further out than the native frame */
    bool was_foreign = false;
    for (size_t index = native->depth; index--;) {
        uint64_t sp = native->stack_pointers[index];
        unsigned roles = role_at(process, frame_word_lookup_pc(native->frames[index]));
        if (sp > outermost && (roles & ROLE_LOOP)) { /* eBPF did not get this far */
            while (count)
                frames[--count].host = 0;
            return;
        }
        for (size_t i = (roles & ROLE_LOOP) ? next : 0; i--;)
            if (frames[i].host == sp)
                next = i + 1;
        if (sp < outermost && roles && was_foreign) {
            size_t i = next - 1;
            while (i && !frames[i - 1].host &&
                   (!frames[i].detail || role_at(process, frames[i].detail)))
                i--;
            if (i && !frames[i - 1].host) {
                frames[i - 1].host = sp;
                next = i;
            }
        }
        was_foreign = !roles;
    }
}

const struct runtime lua_runtime = {
    .name = "lua",
    .title = "Lua",
    .open_binary = open_binary,
    .close_binary = close_binary,
    .is_used_by = is_used_by,
    .expect = expect,
    .attach = attach,
    .walk_data_size = sizeof(struct lua_process),
    .walk = walk,
    .describe = describe,
    .role = role,
    .place = place,
    .missing_note = "some stacks show Lua's interpreter in place of frames that could not be read",
};
