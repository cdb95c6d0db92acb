#!/usr/bin/env bats
# Whatever goes wrong during a report, the process ends, and by the signal of its crash.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

setup_file() {
    build_both
}

setup() {
    enter_test
}

# With no source lines, but all else.
assert_plain_report() {
    assert_died SEGV
    assert_matches "$stderr" '#0 +0x[0-9a-f]{16} in write_null\+0x[0-9a-f]+ \([^)]*\) \(BuildId: [0-9a-f]+\)'
    assert_matches "$stderr" ' in main.*end of crash report'
}

# use_helper SCRIPT
use_helper() {
    printf '#!/bin/sh\n%s\n' "$1" >helper
    chmod 755 helper
    export UNSPOOL_CRASH_HELPER=$PWD/helper
}

@test "a helper that is missing, fails or stops half way costs only the source lines" {
    # shellcheck disable=SC2016 # for the helper's shell
    for script in 'exit 1' 'read -r line; echo "$line"' 'kill -SEGV $$' 'exec yes'; do
        use_helper "$script"
        crash linked null
        assert_plain_report
    done
    rm helper
    crash linked null
    assert_plain_report
}

@test "a helper that hangs is killed at the deadline" {
    use_helper 'exec sleep 100'
    TIMEOUT_MS=100 crash linked null
    assert_plain_report
}

@test "the helper gets a clean environment" {
    use_helper 'env >environment'
    SECRET=1 DEBUGINFOD_URLS=file:///nowhere crash linked null
    assert_equal "$(grep -vE '^(PWD|SHLVL|_)=' environment)" "XDG_CACHE_HOME=$XDG_CACHE_HOME"
}

@test "a set-group-id program starts no helper, and ignores the environment" {
    need_root
    use_helper 'touch started'
    install -g 65534 -m 2755 "$LINKED" secure
    [[ -z $(LD_SHOW_AUXV=1 ./secure) ]] || skip "this file system ignores set-group-id"
    UNSPOOL_CRASH_OUTPUT=$PWD/started run --separate-stderr ./secure null
    assert_plain_report
    [[ ! -e started ]]
}

@test "standard error that is full or broken neither hangs nor changes the signal" {
    for name in full_pipe broken_pipe; do
        crash linked "$name"
        assert_died SEGV
    done
}

@test "another thread can't exit during the report, and so hide the crash" {
    crash run exit_during_report
    assert_died SEGV
}

@test "the report is whole with no descriptors, a small signal stack or a pending cancellation" {
    for name in no_descriptors small_alternate_stack cancelled; do
        crash linked "$name"
        assert_report SEGV '' null 0
    done
}

@test "with no memory, or in a sandbox, addresses and build ids still get out" {
    for name in no_memory sandboxed; do
        crash linked "$name"
        assert_died SEGV
        assert_matches "$("$UNSPOOL" symbolize <<<"$stderr")" "#0 [^#]*/$(place_of null)[: ].* in main "
    done
}

@test "a fault in the reporter itself changes neither the report nor the signal" {
    crash linked reporter_faults
    assert_report ABRT 'the program aborted' reporter_faults
}

@test "a program that has been deleted is still named" {
    cp "$LINKED" doomed
    run --separate-stderr ./doomed deleted
    assert_report SEGV '' null 0
}

@test "a crash in a vfork child does not silence its parent's" {
    crash run vfork_child_first
    assert_died SEGV
    assert_equal "$(grep -c '^unspool: end of crash report' <<<"$stderr")" 2
}

@test "the first process of a container ends too" {
    unshare --pid --fork true 2>/dev/null || skip "can't make a pid namespace"
    for name in null abort trap; do
        run --separate-stderr timeout -s KILL 20 unshare --pid --fork --kill-child "$LINKED" "$name"
        ((status > 128 && status != 137))
        assert_matches "$stderr" 'crash in process 1 .*end of crash report'
    done
}

@test "a static program is reported" {
    build_crash static gcc -static -DLINKED "$UNSPOOL_BUILD/libunspool.a" 2>/dev/null
    run --separate-stderr ./static thread_overflow
    assert_report SEGV 'stack overflow' overflow 0
    run --separate-stderr "$UNSPOOL" run -- ./static
    assert_matches "$stderr" 'will go unreported: it is linked statically'
}

@test "run keeps the command's arguments, input and status, and reaches its children" {
    # shellcheck disable=SC2016 # for the inner shell
    run --separate-stderr "$UNSPOOL" run sh -c 'cat; "$0" null; exit 3' "$PLAIN" --json <<<typed
    assert_equal "$status $output" '3 typed'
    assert_matches "$stderr" "/$(place_of null)[: ]"
}

@test "run fails before it starts anything" {
    run -127 "$UNSPOOL" run -- ./missing
    assert_matches "$output" 'cannot run ./missing: No such file'
    run -1 "$UNSPOOL" run -o missing/report -- touch started
    [[ ! -e started ]]
}

@test "run works once installed, under a path with a space" {
    cmake --install "$UNSPOOL_BUILD" --prefix "$PWD/my tools" >/dev/null
    PATH=/usr/bin:/bin run --separate-stderr "my tools/bin/unspool" run -- "$PLAIN" null
    assert_report SEGV '' null 0
}
