#!/usr/bin/env bats
# Sending a spool to ClickHouse, through a proxy that limits sizes or withholds a grant.
# shellcheck disable=SC2030,SC2031 # teardown runs in the same shell as its test

load ../support/common
load stores

START=1772323200 # 2026-03-01T00:00:00Z
WINDOW=(--since 2026-03-01 --until 2026-03-02)

setup_file() {
    start_cluster
}

teardown_file() {
    stop_cluster
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    proxy=''
    need_cluster
    command -v node >/dev/null || skip "needs node"
}

teardown() {
    [[ ! $proxy ]] || kill "$proxy"
}

# start_proxy LIMIT [DENIED]: leaves its address in PROXY, and the sizes of requests in `requests`.
start_proxy() {
    node "$BATS_TEST_DIRNAME/proxy.mjs" "$SERVER" "$@" >requests 3>&- &
    proxy=$!
    wait_until test -s requests
    PROXY=http://127.0.0.1:$(head -1 requests)
}

# fill_spool BATCHES STACKS [DEPTH]: the second batch has one more stack, of that depth.
fill_spool() {
    awk -v batches="$1" -v stacks="$2" -v depth="${3:-0}" -v start=$START 'BEGIN {
        for (b = 0; b < batches; b++) {
            for (s = 0; s < stacks; s++)
                printf "sample\tapp\t/\t%d\tmain\ta_function_with_a_long_name_%d\n", 1 + s % 7, b * 500 + s
            if (b == 1 && depth) {
                printf "sample\tapp\t/\t1"
                for (d = 0; d < depth; d++) printf "\tdeep"
                print ""
            }
            time = start + 60 * b
            printf "batch\t1\t%d\t%d\t%d\t1000\t2\thost=a\n", time, time + 60, b + 1 < batches ? time + 60 : 0
        }
    }' | "$FEED" spool.db
}

# answers STORE OPTION...
answers() {
    "$UNSPOOL" query --store "$@" -o - | sort | md5sum
    "$UNSPOOL" query --store "$@" --list
}

@test "a backlog drains past a proxy's 413 in small requests, and counts once" {
    create_database backlog
    fill_spool 3 9000
    cp spool.db truth.db
    cp spool.db again.db
    start_proxy 40000
    wait_until drained "$PROXY/backlog" spool.db
    assert_true "$(sed 1d requests | sort -n | tail -1) <= 512 * 1024"
    # As after a lost answer, but in requests of another size.
    wait_until drained "$SERVER/backlog" again.db
    assert_equal "$(answers "$SERVER/backlog" "${WINDOW[@]}")" "$(answers truth.db "${WINDOW[@]}")"
    local minutes=(--since "@$START" --until "@$((START + 120))")
    assert_equal "$(answers "$SERVER/backlog" "${minutes[@]}")" "$(answers truth.db "${minutes[@]}")"
}

@test "a profile that can never pass is counted as lost, and holds up no other" {
    create_database oversized
    fill_spool 3 7 6000
    start_proxy 40000
    run -0 "$UNSPOOL" agent --store "$PROXY/oversized" --spool spool.db --keep 9999w --metrics metrics -- true
    assert_matches "$output" 'too large; one profile is lost'
    assert_matches "$(<metrics)" 'refused_total 1'
    wait_until drained "$PROXY/oversized" spool.db
    assert_equal "$("$UNSPOOL" query --store "$SERVER/oversized" "${WINDOW[@]}" -o - | awk '{ n += $NF } END { print n }')" 56
}

@test "a proxy that refuses everything as too large costs no profile" {
    fill_spool 2 1
    start_proxy 0
    run -0 "$UNSPOOL" agent --store "$PROXY/closed" --spool spool.db --keep 9999w -- true
    assert_matches "$output" 'profiles wait in the spool'
    assert_equal "$(sqlite3 spool.db 'SELECT count(*) FROM batches')" 3
}

@test "an agent's --keep deletes nothing from a server" {
    create_database kept
    fill_spool 2 7
    wait_until drained "$SERVER/kept" spool.db
    "$UNSPOOL" agent --store "$SERVER/kept" --spool spool.db --keep 1s -- true
    assert_equal "$("$UNSPOOL" query --store "$SERVER/kept" "${WINDOW[@]}" -o - | awk '{ n += $NF } END { print n }')" 56
}

@test "a user with no grant on system.clusters creates tables for one server, and is told so" {
    start_proxy 999999 system.clusters
    run -0 "$UNSPOOL" agent --init --store "$PROXY/owned"
    assert_matches "$output" 'the tables will be for one server'
    fill_spool 2 7
    cp spool.db truth.db
    wait_until drained "$PROXY/owned" spool.db
    assert_equal "$(answers "$PROXY/owned" "${WINDOW[@]}")" "$(answers truth.db "${WINDOW[@]}")"
}
