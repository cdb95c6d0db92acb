#!/usr/bin/env bats
# Debian's own programs give the same results with the drop-in preloaded as without.

load ../support/common
load compat

setup_file() {
    cc -O1 -g -no-pie "$FIXTURES/compat/allocations.c" -o "$BATS_FILE_TMPDIR/allocations"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    allocations=$BATS_FILE_TMPDIR/allocations
}

# unchanged REGEX COMMAND...: its output and status are the same both ways, and match.
unchanged() {
    "${@:2}" &>expected || echo "status $?" >>expected
    LD_PRELOAD=$COMPAT "${@:2}" &>found || echo "status $?" >>found
    diff expected found
    assert_matches "$(<found)" "$1"
}

@test "the command that the manual shows" {
    run_page_commands compat
    assert_matches "$output" '= 42'
}

@test "gdb, which throws at each error" {
    printf '%s\n' 'for text in ["print nothing", "print 1/0", "frame 9", "x/x 0", "list nowhere"] * 40:' \
        '    try: gdb.execute(text)' '    except gdb.error as error: print(error)' >errors.py
    unchanged 'No symbol "nothing".*Division by zero.*leak' \
        gdb -nx -batch -x errors.py -ex 'info line leak' "$allocations"
}

@test "cmake, whose JSON and number parsers throw" {
    # shellcheck disable=SC2016 # CMake's variables
    printf '%s\n' 'foreach(i RANGE 50)' 'string(JSON value ERROR_VARIABLE error GET "{\"a\": [1]}" a ${i})' \
        'message("${value} ${error}")' 'endforeach()' 'math(EXPR value "1 / 0")' >errors.cmake
    unchanged 'index.*divide by zero.*status 1' cmake -P errors.cmake
}

@test "rustc, which panics to stop at an error, and a Rust program's panics and backtraces" {
    echo 'fn main() { "unclosed }' >wrong.rs
    unchanged 'unterminated.*status 1' /usr/bin/rustc wrong.rs
    /usr/bin/rustc -g "$FIXTURES/compat/panics.rs"
    RUST_BACKTRACE=1 unchanged 'panics::fall.*panics::main.*drop 19.*status 101' ./panics
}

@test "LuaJIT, which has a personality routine of its own" {
    echo 'for i = 1, 300 do print(pcall(table.sort, {1, 2, 3}, function() error(i) end)) end' >errors.lua
    unchanged 'false.*300$' luajit errors.lua
}

render() {
    chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --host-resolver-rules='MAP * ~NOTFOUND' \
        --user-data-dir="$PWD/profile" --dump-dom "$1" 2>/dev/null
}

@test "Chromium" {
    echo '<body><script>try { null.x } catch (e) { document.body.append(e.name, 6 * 7) }</script>' >page.html
    unchanged TypeError42 render "file://$PWD/page.html"
}

@test "a JVM, whose native method throws and traces above compiled code" {
    c++ -O1 -shared -fPIC "$FIXTURES/compat/native.cc" -o native.so
    javac -d . "$FIXTURES/compat/Native.java"
    unchanged '^[0-9]{6}$' java -XX:-UsePerfData Native "$PWD/native.so"
}

traced_calls() {
    strace -k -e trace=exit_group "$allocations"
}

@test "strace -k, which unwinds another process with libunwind" {
    unchanged '_exit.*__libc_start_main' traced_calls
}

heaptrack_stacks() {
    rm -f heap.*
    heaptrack -o heap "$allocations" &>/dev/null
    heaptrack_print -f heap.* -F stacks >/dev/null
    grep leak stacks | sort
}

@test "heaptrack" {
    unchanged 'main.*qsort.*leak_in_libc.*leak' heaptrack_stacks
}

# profiled_stacks LIBRARY VARIABLE=VALUE...: the stacks in a heap profile that pass through the
# program. Addresses in libraries are cut to their place in the page.
profiled_stacks() {
    rm -f ./*.heap
    env "${@:2}" LD_PRELOAD="${LD_PRELOAD:-} $1" "$allocations" &>/dev/null
    sed -nE '/@.* 0x0*40[0-9a-f]{4} /{s/.*@//; s/0x[0-9a-f]{9}([0-9a-f]{3})/\1/g; p}' ./*.heap | sort
}

@test "tcmalloc's heap profiler, by each of its unwinders" {
    local method
    for method in libunwind libgcc; do
        unchanged '( 0x0*40[0-9a-f]{4}){11}' profiled_stacks libtcmalloc.so.4 HEAPPROFILE=heap \
            TCMALLOC_STACKTRACE_METHOD=$method
    done
}

@test "jemalloc's heap profiler" {
    unchanged '( 0x0*40[0-9a-f]{4}){11}' profiled_stacks libjemalloc.so.2 \
        MALLOC_CONF=prof:true,lg_prof_sample:0,prof_final:true
}
