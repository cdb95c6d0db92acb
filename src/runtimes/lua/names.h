/* Puts together the name, file and line of a Lua frame, for the walk.
 *
 * A function has no name of its own. As in debug.getinfo(), it takes that of the variable or field
 * from which its caller loaded it.
 */
#pragma once

#include "runtimes/lua/layout.h"
#include "runtimes/site.h"

enum { LUA_MAX_CODE = 1 << 16, LUA_NOWHERE = INT32_MAX };

struct lua_activation {
    struct lua_call call;
    struct lua_proto proto;
    uint64_t c_function; /* 0 for a Lua function */
    uint64_t key;        /* a hash of the function and pc */
    uint32_t pc;         /* an index into its code, or LUA_NOWHERE */
};

struct lua_walk {
    struct lua_activation callee, caller;
    struct lua_string string;
    uint64_t state, seed;
    uint64_t passed; /* where the last protected call's native frame ends */
    uint32_t first;  /* the index of its innermost frame in the stack */
    bool is_whole;

    /* For the searches below. They are here since the verifier tracks no values in a map. */
    uint32_t wanted, writer, jump_target, absolute_lines;
    uint64_t name;

    struct runtime_site site;
};

/* Pointers can't be kept in an eBPF map, so they are apart. */
struct lua_walker {
    struct runtime_walker *runtime;
    struct lua_walk *walk;
};

/* 0 unless it is a string. Leaves its header in `walk->string`. */
RUNTIME_INLINE uint64_t lua_string_size(struct lua_walker *walker, uint64_t address)
{
    struct lua_string *string = &walker->walk->string;
    if (!runtime_read(walker->runtime, address, string, sizeof *string))
        return 0;
    if (string->type == LUA_SHORT_STRING)
        return string->short_size;
    return string->type == LUA_LONG_STRING ? string->long_size : 0;
}

RUNTIME_INLINE void lua_add_string(struct lua_walker *walker, uint64_t address)
{
    site_add(walker->runtime, &walker->walk->site, address + sizeof(struct lua_string),
             lua_string_size(walker, address));
}

RUNTIME_INLINE uint32_t lua_instruction(struct lua_walker *walker, uint32_t pc)
{
    uint32_t instruction = 0;
    runtime_read(walker->runtime, walker->walk->caller.proto.code + 4ULL * pc, &instruction,
                 sizeof instruction);
    return instruction;
}

/* Finds the last instruction to write the register `wanted`, unless a jump may have skipped it. */
static long lua_find_writer(uint32_t pc, struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    if (pc >= walk->caller.pc)
        return 1;
    uint32_t instruction = lua_instruction(walker, pc);
    uint32_t opcode = LUA_OPCODE(instruction), first = LUA_A(instruction), last = first;
    if (opcode == LUA_JMP) {
        uint32_t target = pc + 1 + LUA_JUMP(instruction);
        if (target <= walk->caller.pc && target > walk->jump_target)
            walk->jump_target = target;
        return 0;
    }
    if (opcode == LUA_LOADNIL)
        last += LUA_B(instruction);
    else if (opcode == LUA_CALL || opcode == LUA_TAILCALL)
        last = UINT8_MAX;
    else if (!((opcode < 64 ? LUA_LOW_WRITERS : LUA_HIGH_WRITERS) >> (opcode & 63) & 1))
        return 0;
    if (first <= walk->wanted && walk->wanted <= last)
        walk->writer = pc < walk->jump_target ? LUA_NOWHERE : pc;
    return 0;
}

/* The locals that are in scope take the registers in order. */
static long lua_find_local(uint32_t index, struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    struct lua_local local;
    if (index >= walk->caller.proto.local_count ||
        !runtime_read(walker->runtime, walk->caller.proto.locals + index * sizeof local, &local,
                      sizeof local) ||
        local.start > walk->writer)
        return 1;
    if (walk->writer >= local.end || walk->wanted--)
        return 0;
    walk->name = local.name;
    return 1;
}

/* The string by which the caller knows its callee, or 0. */
RUNTIME_INLINE uint64_t lua_find_name(struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    const struct lua_proto *proto = &walk->caller.proto;
    if (walk->caller.pc >= LUA_MAX_CODE || (walk->callee.call.status & LUA_CALL_IS_TAIL) ||
        (walk->caller.call.status & (LUA_CALL_IN_HOOK | LUA_CALL_IN_GC)))
        return 0;
    uint32_t instruction = lua_instruction(walker, walk->caller.pc);
    if (LUA_OPCODE(instruction) != LUA_CALL && LUA_OPCODE(instruction) != LUA_TAILCALL)
        return 0;
    walk->wanted = LUA_A(instruction);
    walk->writer = LUA_NOWHERE;
    walk->name = walk->jump_target = 0;
    runtime_loop(LUA_MAX_CODE, lua_find_writer, walker);
    if (walk->writer == LUA_NOWHERE)
        return 0;

    instruction = lua_instruction(walker, walk->writer);
    uint64_t opcode = LUA_OPCODE(instruction), b = LUA_B(instruction), c = LUA_C(instruction);
    if (opcode == LUA_GETUPVAL)
        return runtime_word(walker->runtime, proto->upvalues + b * LUA_ENTRY_SIZE);
    if (opcode == LUA_GETTABUP || opcode == LUA_GETFIELD ||
        (opcode == LUA_SELF && LUA_K(instruction)))
        return runtime_word(walker->runtime, proto->constants + c * LUA_ENTRY_SIZE);
    if (opcode == LUA_MOVE) {
        walk->wanted = b;
        runtime_loop(LUA_MAX_CODE, lua_find_local, walker);
    }
    return walk->name;
}

/* Each instruction has its line as a difference, or else in a second table, after its pc. */
static long lua_advance_line(uint32_t pc, struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    const struct lua_proto *proto = &walk->callee.proto;
    int8_t step;
    if (pc > walk->callee.pc || !runtime_read(walker->runtime, proto->lines + pc, &step, 1))
        return 1;
    if (step != LUA_LINE_IS_ABSOLUTE) {
        walk->site.line += step;
        return 0;
    }
    uint64_t entry = proto->absolute_lines + 8ULL * walk->absolute_lines++;
    walk->site.line = runtime_word(walker->runtime, entry) >> 32;
    return 0;
}

/* The id of the callee's site, or 0. Its function may be empty, and its file is a chunk's name. */
RUNTIME_INLINE uint64_t lua_site(struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    uint64_t id = runtime_mix(runtime_mix(walk->seed, walk->callee.key), walk->caller.key);
    id = runtime_mix(id, (walk->callee.call.status & LUA_CALL_IS_TAIL) |
                             (walk->caller.call.status & (LUA_CALL_IN_HOOK | LUA_CALL_IN_GC)));
    id |= 1;
    if (runtime_has_shared(walker->runtime, id))
        return id;

    site_begin(&walk->site, id);
    lua_add_string(walker, lua_find_name(walker));
    walk->site.function_size = walk->site.size;
    if (!walk->callee.c_function) {
        lua_add_string(walker, walk->callee.proto.source);
        walk->absolute_lines = 0;
        if (walk->callee.pc == LUA_NOWHERE || walk->callee.pc < LUA_MAX_CODE)
            walk->site.line = walk->callee.proto.first_line;
        if (walk->callee.pc < LUA_MAX_CODE)
            runtime_loop(LUA_MAX_CODE, lua_advance_line, walker);
    }
    return site_share(walker->runtime, &walk->site) ? id : 0;
}
