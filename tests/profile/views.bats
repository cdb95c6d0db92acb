#!/usr/bin/env bats
# The terminal's views of a profile: binaries, --by and --callers.

load ../support/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    printf '%s\n' 'web;main;parse;malloc;brk_[k] 10' 'web;main;parse;malloc 40' 'web;main;load;load;malloc 20' \
        'db;[truncated];scan;malloc 5' 'db;main;scan 25' >a.folded
}

rows() {
    sed -E '1,/^$/d; s/ +/ /g; s/^ //' <<<"$output" | tail -n +2
}

@test "--callers turns stacks around at the function, for any format" {
    run -0 "$UNSPOOL" report --callers '^malloc$' a.folded
    assert_matches "$output" 'which has 75.00% of the profile'
    assert_equal "$(rows | cut -d ' ' -f 2- | xargs)" \
        '75 malloc 50 parse 50 main 50 web 20 load 20 load 20 main 20 web 5 scan 5 [truncated] 5 db'
    assert_equal "$("$UNSPOOL" report --callers 'brk_\[k]' -o - a.folded)" 'brk_[k];malloc;parse;main;web 10'
    run -1 "$UNSPOOL" report --callers '^free$' a.folded
    assert_matches "$output" 'no function matches \^free\$'
}

@test "--by sums by a key, or makes roots of it, and refuses a key that no sample has" {
    run -0 "$UNSPOOL" report --by process a.folded
    assert_equal "$(rows)" $'70.00% 70 70 web\n30.00% 30 30 db'
    assert_matches "$("$UNSPOOL" report --by binary -o - a.folded)" 'binary=\[kernel];web;main;parse;malloc;brk_\[k] 10'
    run -1 "$UNSPOOL" report --by host a.folded
    assert_matches "$output" "no sample has a 'host' to group by; there is process, binary$"
}

@test "a recording's table names each function's binary, and sums by binary and thread" {
    g++ -O2 -g -pthread -o waits "$FIXTURES/record/waits.cc"
    "$UNSPOOL" record -o p.pb.gz -- ./waits 0.4
    run -0 "$UNSPOOL" report --top 0 p.pb.gz
    assert_matches "$(rows | head -1)" ' waits compute$'
    assert_matches "$(rows)" ' libc\.so\.6 '
    run -0 "$UNSPOOL" report --by binary p.pb.gz
    assert_matches "$(rows | head -1)" ' waits$'
    run -0 "$UNSPOOL" report --by thread p.pb.gz
    assert_equal "$(rows | head -2 | grep -cE ' waits \([0-9]+\)$')" 2
}
