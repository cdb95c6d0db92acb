#!/usr/bin/env bats
# Attaching to servers that are running: their descendants, several pids, and roles.

load ../support/common
load ../support/stopped

setup_file() {
    gcc -O2 -g -o "$BATS_FILE_TMPDIR/prefork" "$FIXTURES/record/prefork.c"
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_targets
}

start_prefork() {
    start_target "$BATS_FILE_TMPDIR/prefork" "$(printf '%080d' 0)"
    WORKER=$(pgrep -P "$TARGET")
}

processes() {
    grep ';serve' "$1" | cut -d ';' -f 1 | sort -u | paste -sd ,
}

check_descendants() {
    need_sampler "$1"
    start_prefork
    # The worker is named twice over, and must count once.
    "$UNSPOOL" record --sampler "$1" -F 499 -d 0.5 -p "$WORKER,$TARGET" -o p.folded -o p.pb.gz 2>said
    assert_equal "$(processes p.folded)" 'shop: backend,shop: worker'
    assert_true "$(weight p.folded 'shop: worker') < 600 * $(sed -n 's/.* samples in \([0-9.]*\) s.*/\1/p' said) + 30"
    assert_whole p.folded 99
    assert_equal "$(zgrep -acE 'secret|10\.1\.2\.3' p.pb.gz)" 0
    "$UNSPOOL" record --sampler "$1" -F 499 -d 0.2 -p "$WORKER" --no-children -o alone.folded
    assert_equal "$(processes alone.folded)" 'shop: worker'
}

@test "eBPF takes in running descendants, by their roles" {
    check_descendants bpf
}

@test "the stream takes in running descendants, by their roles" {
    check_descendants stream
}

@test "ptrace takes in running descendants, by their roles" {
    need_attach
    check_descendants ptrace
}

@test "the agent stores a master's workers by their roles" {
    start_prefork
    "$UNSPOOL" agent --store s.db -F 199 -d 0.5 -p "$TARGET"
    run -0 "$UNSPOOL" query --store s.db --by process
    assert_matches "$output" 'shop: worker'
    assert_matches "$output" 'shop: backend'
}

@test "a recording of several pids lasts until the last has ended, and has each one's waits" {
    need_sampler bpf
    sleep 100 3>&- &
    local first=$!
    tail -f /dev/null 3>&- &
    local second=$!
    end_later "$first"
    end_later "$second"
    "$UNSPOOL" record --off-cpu -p "$first" -p "$second" -o p.folded 3>&- &
    local recorder=$!
    wait_until is_sampling "$recorder"
    sleep 0.1
    kill "$first"
    sleep 0.5
    kill "$second"
    wait "$recorder"
    assert_true "$(weight p.folded ^sleep) > 0 && $(weight p.folded ^tail) > $(weight p.folded ^sleep) + 300000"

    run -1 "$UNSPOOL" record -p "$$,2147483647"
    assert_matches "$output" 'pid 2147483647: there is no such process'
}
