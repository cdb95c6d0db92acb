#!/usr/bin/env bats
# Real JIT compilers: whole stacks, with their own names for their code.

load ../support/common
load hotspot
load ../sources/record
load v8

setup_file() {
    javac -J-XX:TieredStopAtLevel=1 -d "$BATS_FILE_TMPDIR" "$FIXTURES/jit/Work.java"
    use_unreadable_jvm "$BATS_FILE_TMPDIR"
    export CLASSPATH=$BATS_FILE_TMPDIR
    # A V8 that unspool can read needs no map.
    unknown_node "$BATS_FILE_TMPDIR"
    PATH=$BATS_FILE_TMPDIR:$PATH
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_server
    [[ ! -s pid ]] || sed 's|.*|/tmp/perf-&.map|' pid | xargs rm -f
}

# record_jit COMMAND...: leaves the command's pid in a file, so that its map can be removed.
record_jit() {
    # shellcheck disable=SC2016 # for the inner shell
    "$UNSPOOL" record -F 999 -o out.folded -- sh -c 'echo $$ >pid; exec "$@"' - "$@"
    assert_whole out.folded 99
}

assert_node_is_named() {
    assert_share out.folded ';node::Start.*;[a-zA-Z]+:.?fibonacci [^;]*work.js:3' 'fibonacci' 99
    assert_true "$(weight out.folded fibonacci) > 20 * $(weight out.folded '\[jit\]')"
}

@test "node's code is named from its perf map" {
    record_jit node --perf-basic-prof --interpreted-frames-native-stack "$FIXTURES/jit/work.js" 2
    assert_node_is_named
}

@test "node's code is named from its jitdump" {
    record_jit node --perf-prof "$FIXTURES/jit/work.js" 2
    assert_node_is_named
}

@test "a sample in a JIT function's prologue or epilogue keeps its caller" {
    record_jit node --perf-basic-prof --no-turbo-inlining "$FIXTURES/jit/work.js" 2
    assert_share out.folded ':.callTiny [^;]*;[a-zA-Z]+:.tiny ' ':[*]tiny ' 90
}

# The stream sampler cuts short a few samples of a JVM's start-up, so the run must outlast that.
@test "a JVM's code is named from the map that it writes as it exits" {
    record_jit java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Work 2
    assert_share out.folded ';start_thread;.*JavaCalls::call_helper.*;int Work.fibonacci' 'Work.fibonacci' 99
}

@test "the commands of docs/runtimes.md run" {
    # shellcheck disable=SC2016 # for the inner shell
    echo 'echo $$ >>pid; exec "$@"' >tidy
    run_page_commands runtimes "s|-- python3 train.py|-- /usr/bin/python3 '$FIXTURES/python/matrices.py' 0.1|
        s|-- (node.*) server.js|-- sh tidy \\1 '$FIXTURES/jit/work.js' 0.01|; s|-- (java.*) Main|-- sh tidy \\1 Work 0.01|"
    assert_equal "$(find . -name 'unspool-*.html' | wc -l)" 2
    assert_true "$(weight profile.folded '<module>;multiply;') > 0"
}

has_compiled_frames() {
    jcmd "$SERVER" Compiler.perfmap >/dev/null && "$UNSPOOL" stack "$SERVER" | grep 'Work.fi[bl]' >/dev/null
}

@test "a running JVM's code is named once jcmd has had it write its map" {
    java -XX:+PreserveFramePointer Work 600 >ready 3>&- &
    SERVER=$!
    echo "$SERVER" >pid
    wait_until grep -q ready ready
    wait_until has_compiled_frames
}
