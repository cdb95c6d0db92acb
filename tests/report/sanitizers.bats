#!/usr/bin/env bats
# `unspool run` on programs that have a sanitizer's runtime linked into them.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

setup() {
    enter_test
}

@test "a program with a static sanitizer runs as it would, and its abort is reported" {
    local build
    for build in 'clang -fsanitize=address' 'gcc -fsanitize=address -static-libasan' \
        'clang -fsanitize=thread' 'clang -fsanitize=leak'; do
        $build -g -O1 -pthread "$FIXTURES/crash/sanitized.c" -o program
        # Older runtimes can't cope with all of a newer kernel's randomness.
        run -0 setarch -R "$UNSPOOL" run -- ./program
        assert_equal "$output" 'done'
        run --separate-stderr setarch -R "$UNSPOOL" run -- ./program abort
        assert_died ABRT
        assert_matches "$stderr" ' in main at [^#]*sanitized.c'
    done
}

@test "a static sanitizer still makes its own reports" {
    clang -fsanitize=address -g -O1 -pthread "$FIXTURES/crash/sanitized.c" -o program
    run -1 setarch -R "$UNSPOOL" run -- ./program overflow
    assert_matches "$output" 'AddressSanitizer: heap-buffer-overflow'
}
