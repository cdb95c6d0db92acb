#!/usr/bin/env bats
# What a report says besides its stack, dumps on a signal, and stacks that are printed later.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

PROGRAM=$BATS_FILE_TMPDIR/context

# build OUTPUT LIBRARY...
build() {
    gcc -O2 -g -D_GNU_SOURCE -Wl,--build-id -pthread -I"$INCLUDE" "$FIXTURES/crash/context.c" -o "$@"
}

setup_file() {
    build "$PROGRAM" "$UNSPOOL_BUILD/libunspool.a"
}

setup() {
    enter_test
}

# functions TEXT: the names in a printed stack, up to main.
functions() {
    sed -n 's/^ *#[0-9]* *0x[0-9a-f]* in \([a-z_]*\).*/\1/p' <<<"$1" | sed '/^main$/q' | xargs
}

@test "a report has the assertion's text, the time, the version, the tags and the callback's words" {
    local before=$EPOCHSECONDS
    run -134 "$PROGRAM" assertion
    assert_matches "$output" $'\nreason: context: [^\n]*Assertion `getpid\\(\\) == 0\' failed.\ntime: ([^\n]*)\n'
    assert_true "$(date -d "${BASH_REMATCH[1]}" +%s) >= $before && $(date -d "${BASH_REMATCH[1]}" +%s) <= $EPOCHSECONDS"
    assert_matches "$output" $'\nversion: 1.4.2\ntag user: a "b".x0ac\nregisters:.*end of crash report\nlast words$'
    UNSPOOL_CRASH_OPTIONS=json run -134 "$PROGRAM" assertion
    assert_equal "$(grep '^{' <<<"$output" | jq -c '[.version, .tags, (.reason | endswith("failed."))]')" \
        '["1.4.2",{"user":"a \"b\"\\x0ac"},true]'
}

@test "malloc's complaint is the reason, in a static program too" {
    build static -static "$UNSPOOL_BUILD/libunspool.a"
    for program in "$PROGRAM" ./static; do
        run -134 "$program" double_free
        assert_matches "$output" $'\nreason: free\\(\\): double free detected'
    done
}

@test "a system call that seccomp forbids is reported" {
    run "$PROGRAM" forbidden_call
    assert_died SYS
    assert_matches "$output" 'SIGSYS: .*#0 [^#]*getppid.*case_forbidden_call'
}

@test "the chosen signal dumps every thread, each time, and the program carries on" {
    run -0 "$PROGRAM" dump
    assert_equal "$(grep -c ' in wait_for_ever' <<<"$output") $(grep -c ' in case_dump' <<<"$output")" '2 2'
    assert_matches "$output" 'carried on$'
    # shellcheck disable=SC2016 # for the inner shell
    run -0 "$UNSPOOL" run --dump-on sigusr2 -- bash -c 'kill -USR2 $$; echo carried on'
    assert_matches "$output" 'kill_builtin.*carried on$'
    run "$UNSPOOL" run --dump-on KILL -- true
    assert_matches "$output" "can be survived.*'KILL'"
}

@test "with libunspool-preload linked in, an overflow in any thread is reported once" {
    local preload=("-Wl,--undefined=unspool_preload" "$UNSPOOL_BUILD/libunspool-preload.a")
    build shared "${preload[@]}" -L"$UNSPOOL_BUILD" -Wl,-rpath,"$UNSPOOL_BUILD" -lunspool
    build static "${preload[@]}" "$UNSPOOL_BUILD/libunspool.a"
    for program in ./shared ./static; do
        run -139 "$program" overflow_in_thread
        assert_equal "$(grep -c '^unspool: crash in' <<<"$output")" 1
        assert_matches "$output" 'SIGSEGV: stack overflow.*tag linked: in.*#0 [^#]* in overflow'
    done
}

@test "under Python's faulthandler, frame 0 and the address are the fault's" {
    run -139 "$UNSPOOL" run -- /usr/bin/python3 -X faulthandler -c 'import ctypes; ctypes.string_at(24)'
    assert_matches "$output" 'Fatal Python error.*null pointer, at address 0x18.*#0 [^#]*strlen'
    refute_matches "$output" pthread_kill
}

@test "frames, an id and a signal's context are printed later" {
    run -0 --separate-stderr "$PROGRAM" print_frames
    assert_equal "$(functions "$output")" 'earlier case_print_frames main'
    assert_equal "$(functions "$stderr")" 'case_print_frames main'
    assert_equal "$(functions "$("$PROGRAM" print_id)")" 'earlier case_print_id main'
    assert_equal "$(functions "$("$PROGRAM" print_context)")" 'case_print_context main'
}

@test "an address is looked up as nm and readelf have it" {
    assert_equal "$("$PROGRAM" lookup)" \
        "earlier 2 $PROGRAM $(readelf -n "$PROGRAM" | sed -n 's/.*Build ID: //p') $(nm "$PROGRAM" | sed -n 's/ t earlier$//p')"
}

@test "a print that is returned keeps its caller's frame" {
    printf '#include <unspool.h>\nint main(void) { return unspool_print(1); }\n' >tail.c
    for compiler in gcc clang; do
        $compiler -O2 -I"$INCLUDE" tail.c "$UNSPOOL_BUILD/libunspool.a" -o tail
        assert_equal "$(functions "$(./tail)")" main
    done
}

@test "the examples of 0.1.0, built with its headers, run on this library" {
    git -C "$UNSPOOL_SOURCE" archive -o "$PWD/old.tar" 8276bd0 include examples || skip "needs the git history"
    tar xf old.tar
    for source in examples/*; do
        gcc -O2 -D_GNU_SOURCE -Iinclude "$source" -o "${source%.*}" -pthread -lstdc++ \
            -L"$UNSPOOL_BUILD" -Wl,-rpath,"$UNSPOOL_BUILD" -lunspool
    done
    assert_matches "$(examples/logger | unspool symbolize)" 'stack [0-9]+:.* in main'
    assert_matches "$(examples/exceptions trace | unspool symbolize)" 'negative.*shop::total'
    run -139 examples/crash verbose
    assert_matches "$output" 'SIGSEGV.* in main.*end of crash report'
    examples/server trace
    unspool report trace -o trace.folded
    assert_equal "$(awk '/;\[GET/ { sum += $NF } END { print sum }' trace.folded)" 200
}
