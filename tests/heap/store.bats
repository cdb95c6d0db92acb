#!/usr/bin/env bats
# Heap profiles in both stores, and the step from schema version 1 that they bring.

load ../support/common
load ../store/stores
load heap

setup_file() {
    build_known
    start_cluster
}

teardown_file() {
    stop_cluster
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# stored STORE MEASURE REGEX
stored() {
    "$UNSPOOL" query --store "$1" --measure "$2" -o - | awk -v pattern="$3" '$0 ~ pattern { sum += $NF } END { print sum + 0 }'
}

old_profile() {
    "$UNSPOOL" query --store "$1" --since 2026-03-01 -o - | sort | xargs
}

# check_migration STORE COMMAND...: the command prints the store's version.
check_migration() {
    local store=$1 agent=("$UNSPOOL" agent --store "$1" --keep 9999w --interval 1s)
    [[ $store != http* ]] || agent+=(--spool spool.db)
    "${agent[@]}" --init
    assert_equal "$("${@:2}")" 1

    # Two requests, some intervals apart.
    { echo && sleep 2 && echo; } | "${agent[@]}" --heap -l host=b -- "$KNOWN" server
    assert_equal "$("${@:2}")" 2
    assert_equal "$(old_profile "$store")" 'app;[truncated];work 2 app;main;work 3'
    assert_equal "$(stored "$store" alloc_space ';leak ') $(stored "$store" alloc_objects ';leak ')" \
        "$((2 << 20)) 2048"
    # What is in use is a mean, not a sum. On a slow start, the first intervals have nothing.
    assert_true "$(stored "$store" inuse_space ';hold ') <= 2 ^ 20 && $(stored "$store" inuse_space ';hold ') >= 2 ^ 18"
    run -0 "$UNSPOOL" query --store "$store" --measure alloc_space --by host
    assert_matches "$output" 'bytes .* host
 +3.00 MiB +100.0% +2049  b$'
    run -0 "$UNSPOOL" query --store "$store" --measure alloc_space --list
    assert_matches "$output" '3.00 MiB .* process=known'
    refute_matches "$output" '@|host=a'
}

@test "an SQLite store of version 1 takes heap profiles, and keeps its CPU time" {
    sqlite3 old.db <"$UNSPOOL_SOURCE/tests/store/saved/sqlite-1.sql"
    check_migration old.db sqlite3 old.db 'PRAGMA user_version'
}

@test "so do a server's tables of version 1" {
    need_cluster
    local statement
    while read -r statement; do
        sql "$SERVER" "$statement"
    done <"$UNSPOOL_SOURCE/tests/store/saved/clickhouse-1.sql"
    check_migration "$SERVER/saved" sql "$SERVER" 'SELECT version FROM saved.schema_version'
}

@test "the agent stores sampled heaps, and query names the measures" {
    "$UNSPOOL" agent --store new.db --heap-sample 512K -- "$KNOWN" mixture
    assert_true "($(stored new.db alloc_space ';leak ') - 4096e5) ^ 2 < 36 * 4096e5 * 2 ^ 19"
    run -1 "$UNSPOOL" query --store new.db
    assert_matches "$output" 'no samples match.*--measure'
    run -2 "$UNSPOOL" query --store new.db --measure leaks
    assert_matches "$output" 'takes one of cpu, alloc_objects'
}
