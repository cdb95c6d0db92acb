/* The walk over the calls of each Lua state that a thread is in.
 *
 * No variable says which state is running. But lua_pcall() and lua_resume() both go through
 * luaD_rawrunprotected(), whose native frames give the states in order, coroutines included.
 *
 * A frame's `code` is the id of a site, `detail` its C function or 0, and `position` the line at
 * which its function starts. A state's outermost frame is hosted by its outermost protected call.
 */
#pragma once

#include "runtimes/lua/names.h"

/* The collector reuses addresses, so this takes in the chunk's name and the function's shape. */
RUNTIME_INLINE uint64_t lua_hash_proto(struct lua_walker *walker, const struct lua_proto *proto)
{
    uint64_t size = lua_string_size(walker, proto->source);
    uint64_t hash = runtime_mix(size, walker->walk->string.hash);
    if (walker->walk->string.type == LUA_LONG_STRING) { /* which Lua does not hash */
        uint64_t last_word = proto->source + sizeof(struct lua_string) + size - 8;
        for (uint64_t i = 0; i < 4; i++)
            hash = runtime_mix(hash, runtime_word(walker->runtime, last_word - 8 * i));
    }
    hash = runtime_mix(runtime_mix(hash, proto->source), proto->constants);
    hash = runtime_mix(hash, (uint64_t)proto->code_count << 32 | proto->constant_count);
    return runtime_mix(hash, (uint64_t)proto->first_line << 32 | proto->last_line);
}

/* Fills in `walk->caller`, whose `call` has been read. False if that holds no function. */
RUNTIME_INLINE bool lua_read_function(struct lua_walker *walker)
{
    struct runtime_walker *runtime = walker->runtime;
    struct lua_activation *found = &walker->walk->caller;
    struct lua_value value;
    found->pc = LUA_NOWHERE;
    found->key = found->c_function = 0;
    if (!runtime_read(runtime, found->call.function, &value, sizeof value))
        return false;
    uint64_t code = value.tag == LUA_LIGHT_C_FUNCTION
                        ? value.payload
                        : runtime_word(runtime, value.payload + LUA_CLOSURE_CODE);
    if (found->call.status & LUA_CALL_IS_C) {
        if (value.tag == LUA_LIGHT_C_FUNCTION || value.tag == LUA_C_CLOSURE)
            found->key = found->c_function = code;
        return found->key;
    }
    if (value.tag != LUA_CLOSURE ||
        !runtime_read(runtime, code, &found->proto, sizeof found->proto) ||
        found->proto.type != LUA_PROTO)
        return false;
    uint64_t pc = (found->call.saved_pc - found->proto.code) / 4 - 1;
    if (pc < found->proto.code_count)
        found->pc = pc;
    found->key = runtime_mix(lua_hash_proto(walker, &found->proto), found->call.saved_pc) | 1;
    return true;
}

/* A frame is pushed one turn late, since its name comes from its caller. */
static long lua_take_call(uint32_t index, struct lua_walker *walker)
{
    struct lua_walk *walk = walker->walk;
    const struct lua_activation *callee = &walk->callee;
    __builtin_memcpy(&walk->callee, &walk->caller, sizeof walk->callee);
    if (!runtime_read(walker->runtime, callee->call.previous, &walk->caller.call,
                      sizeof walk->caller.call))
        return 1;
    bool is_base = !walk->caller.call.previous;
    /* The innermost call's results overwrite its function just before it returns. */
    if (!lua_read_function(walker) && index && !is_base)
        return 1;
    if (callee->key && !runtime_push(walker->runtime,
                                     (struct runtime_frame){.code = lua_site(walker),
                                                            .detail = callee->c_function,
                                                            .position = callee->proto.first_line}))
        return 1;
    walk->is_whole = is_base;
    return is_base;
}

static long lua_take_state(uint32_t index, struct lua_walker *walker)
{
    struct runtime_walker *runtime = walker->runtime;
    struct lua_walk *walk = walker->walk;
    const struct lua_process *process = runtime->process;
    uint64_t word, sp;
    if (!runtime_native_frame(runtime, index, &word, &sp))
        return 1;
    if (frame_word_pc(word) != process->protected_return + runtime->base)
        return 0;
    uint64_t state = runtime_word(runtime, sp);
    if (state != walk->state) {
        walk->state = state;
        walk->is_whole = false;
        walk->caller.key = 0;
        walk->caller.call.previous = runtime_word(runtime, state + LUA_STATE_CALL);
        /* If its newest handler is in a frame that we have passed, it was entered again from
         * another state, and nothing says how its calls divide between the two places. */
        uint64_t handler = runtime_word(runtime, state + LUA_STATE_ERROR_JUMP);
        if (handler > walk->passed && handler < sp + LUA_PROTECTED_FRAME_SIZE)
            runtime_loop(RUNTIME_MAX_FRAMES, lua_take_call, walker);
        if (!walk->is_whole)
            return 1;
    }
    walk->passed = sp + LUA_PROTECTED_FRAME_SIZE;
    if (runtime->stack->count > walk->first)
        runtime_frame_at(runtime, runtime->stack->count - 1)->host = sp;
    return 0;
}

/* Gives all of the frames or none, so that no stack has a hole. */
RUNTIME_INLINE enum runtime_walk_end lua_walk(struct runtime_walker *runtime, struct lua_walk *walk)
{
    const struct lua_process *process = runtime->process;
    struct lua_walker walker = {runtime, walk};
    walk->state = walk->passed = 0;
    walk->seed = process->hash_seed ^ runtime->identity;
    walk->first = runtime->stack->count;
    walk->is_whole = true;
    runtime_loop(RUNTIME_MAX_FRAMES, lua_take_state, &walker);
    if (!walk->is_whole)
        runtime->stack->count = walk->first;
    return RUNTIME_WALK_WHOLE;
}
