#!/usr/bin/env bats
# Programs that handle signals themselves behave as they do without us.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

setup_file() {
    build_both
}

setup() {
    enter_test
}

# same_as_alone CASE WAY: the same output and status. Leaves the report in $stderr.
same_as_alone() {
    run --separate-stderr "$PLAIN" "$1"
    local expected="$status $output"
    crash "$2" "$1"
    assert_equal "$status $output" "$expected"
}

@test "faults that a handler repairs, or jumps out of, are not reported" {
    for way in run linked; do
        for name in repaired jumps_out vfork_child_resets; do
            same_as_alone "$name" "$way"
            assert_equal "$output$stderr" survived
        done
    done
}

@test "a fault that the handler gives up on is reported as it first was" {
    for way in run linked; do
        for name in repaired_then_null repaired_once raises_again ignored later_handler; do
            same_as_alone "$name" "$way"
            assert_report SEGV '[a-z ]*null pointer, at address 0x18' null 0
        done
    done
}

@test "under run, so is one that the handler raises again at once" {
    same_as_alone raises_at_once run
    assert_matches "$stderr" "SIGSEGV: [a-z ]*null pointer, at address 0x18.*/$(place_of null)"
}

@test "a handler that aborts does not hide its fault" {
    for way in run linked; do
        same_as_alone handler_aborts "$way"
        assert_matches "$stderr" "SIGABRT: [^#]*while handling SIGSEGV: [a-z ]*null pointer.*/$(place_of null)"
    done
}

@test "abort is reported even though a handler returns from it, and a handled SIGABRT is not" {
    for way in run linked; do
        same_as_alone abort_is_handled "$way"
        assert_report ABRT 'the program aborted' abort_is_handled
    done
}

@test "a program that installs the handler itself is reported once under run" {
    for name in null abort; do
        run --separate-stderr "$UNSPOOL" run -- "$LINKED" "$name"
        assert_equal "$(grep -c '^unspool: crash in process' <<<"$stderr")" 1
    done
}

@test "Python's faulthandler has its say, and then we have ours" {
    run --separate-stderr "$UNSPOOL" run -- /usr/bin/python3 -X faulthandler -c 'import ctypes; ctypes.string_at(24)'
    assert_died SEGV
    assert_matches "$stderr" 'Fatal Python error.*SIGSEGV: [a-z ]*null pointer, at address 0x18.* in Py_BytesMain'
}

@test "Go still recovers from a nil pointer, with cgo" {
    command -v go >/dev/null || skip "needs go"
    GOCACHE=$UNSPOOL_BUILD/tests/go-cache CGO_ENABLED=1 go build -ldflags=-linkmode=external -o recovers "$FIXTURES/crash/recovers.go"
    run "$UNSPOOL" run -- ./recovers
    assert_equal "$status $output" '0 recovered 100'
}

@test "the JVM still turns faults into exceptions" {
    command -v javac >/dev/null || skip "needs a JDK"
    run "$UNSPOOL" run -- java "$FIXTURES/crash/Recovers.java"
    assert_equal "$status $output" '0 recovered 20003'
}
