#!/usr/bin/env bats
# Real JIT compilers: whole stacks, with their own names for their code.

load ../support/common
load ../sampler/record

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    [[ ! -s pid ]] || rm -f "/tmp/perf-$(<pid).map"
}

# record_jit COMMAND...: leaves the command's pid in a file, so that its map can be removed.
record_jit() {
    # shellcheck disable=SC2016 # for the inner shell
    "$UNSPOOL" record -F 999 -o out.folded -- sh -c 'echo $$ >pid; exec "$@"' - "$@"
    assert_whole out.folded 99
}

assert_node_is_named() {
    assert_share out.folded '^[a-zA-Z]*;_start;.*;node::Start.*;JS:.?fibonacci [^;]*work.js:3' 'fibonacci' 99
    assert_true "$(weight out.folded fibonacci) > 20 * $(weight out.folded '\[jit\]')"
}

@test "node's code is named from its perf map" {
    record_jit node --perf-basic-prof "$FIXTURES/jit/work.js" 0.7
    assert_node_is_named
}

@test "node's code is named from its jitdump" {
    record_jit node --perf-prof "$FIXTURES/jit/work.js" 0.7
    assert_node_is_named
}

@test "a JVM's code is named from the map that it writes as it exits" {
    javac -J-XX:TieredStopAtLevel=1 -d . "$FIXTURES/jit/Work.java"
    record_jit java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Work 1
    assert_share out.folded ';start_thread;.*JavaCalls::call_helper.*;int Work.fibonacci' 'Work.fibonacci' 99
}
