#!/usr/bin/env bats
# Differences that other tools saved as pprof.

load ../support/common

@test "a difference from pprof -base keeps each function's change" {
    command -v go >/dev/null || skip "needs go"
    cd "$BATS_TEST_TMPDIR"
    printf 'p;a 100\np;b 50\n' | "$UNSPOOL" report - -o before.pb.gz
    printf 'p;a 70\np;b 95\n' | "$UNSPOOL" report - -o after.pb.gz
    PPROF_TMPDIR=$PWD go tool pprof -symbolize=none -proto -base before.pb.gz after.pb.gz >change.pb.gz
    run -0 "$UNSPOOL" report change.pb.gz
    assert_matches "$output" 'the file is a difference'
    "$UNSPOOL" report change.pb.gz -o again.pb.gz
    assert_equal "$(go tool pprof -top -symbolize=none again.pb.gz | awk '$NF ~ /^[ab]$/ { print $NF, $1 }' | xargs)" \
        'b 45 a -30'
}
