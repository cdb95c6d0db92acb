#!/usr/bin/env bats
# `symbolize` on the stacks that sanitizers and glibc print, and on reformatted JSON.

load ../support/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

@test "a sanitizer's unnamed frames get their functions and lines" {
    printf '#include <stdlib.h>\nvoid spoil(char *p) {\np[9] = 1; }\nint main(void) {\nspoil(malloc(1));\n}\n' >a.c
    cc -g -fsanitize=address a.c -o app || skip "needs AddressSanitizer"
    ASAN_OPTIONS=symbolize=0 ./app 2>log || true
    run -0 "$UNSPOOL" symbolize --debug-dir . log
    assert_matches "$output" '#0 0x[0-9a-f]+ in spoil at [^ ]*a\.c:3'
    assert_matches "$output" '#1 0x[0-9a-f]+ in main at [^ ]*a\.c:5'
}

@test "each form of backtrace_symbols line gets the line of its call" {
    printf '#include <execinfo.h>\nvoid show(void) { void *pcs[9];\nbacktrace_symbols_fd(pcs, backtrace(pcs, 9), 1); }\nint main(void) {\nshow();\n}\n' >a.c
    for flag in -pie -no-pie -rdynamic; do
        cc -g $flag a.c -o app
        ./app >log
        run -0 "$UNSPOOL" symbolize --filter -e app log
        assert_matches "$(grep -F ./app <<<"$output" | sed -n 1p)" '\] in show at .*a\.c:3$'
        assert_matches "$(grep -F ./app <<<"$output" | sed -n 2p)" '\] in main at .*a\.c:5$'
        # Nothing shows that the file at the logged path is the same build.
        assert_equal "$("$UNSPOOL" symbolize log 2>/dev/null)" "$(<log)"
    done
}

@test "a crash report gets the same names after jq has reformatted it" {
    local report=$BATS_TEST_DIRNAME/../report/saved/crash-v1.json expected
    expected=$("$UNSPOOL" symbolize "$report" | jq -S .)
    assert_matches "$expected" '"source"'
    assert_equal "$(jq -S . "$report" | "$UNSPOOL" symbolize | jq -S .)" "$expected"
    assert_equal "$(jq -cS . "$report" | "$UNSPOOL" symbolize | jq -S .)" "$expected"
    printf '{\n  "a": 1\n}\n{\n  open' >other
    "$UNSPOOL" symbolize other | cmp - other
}
