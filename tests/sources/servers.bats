#!/usr/bin/env bats
# Attaching to servers that are running: their descendants, several pids, and roles.
# shellcheck disable=SC2030,SC2031,SC2016 # teardown runs in its test's shell; SQL's quotes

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
    [[ -z ${POSTGRES:-} ]] || { kill -QUIT "$POSTGRES" && wait "$POSTGRES"; } || true
    [[ -z ${SHARED:-} ]] || rm -r "$SHARED"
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

@test "under pgbench, one command shows the code that holds the lock that backends wait for" {
    need_root
    need_sampler bpf
    local bin=/usr/lib/postgresql/15/bin as=(setpriv --reuid nobody --regid nogroup --clear-groups)
    [[ -x $bin/pgbench ]] || skip "PostgreSQL 15 is not installed"
    SHARED=$(mktemp -d)
    chown nobody "$SHARED"
    cd "$SHARED"
    export PGHOST=$SHARED PGUSER=alice PGDATABASE=postgres
    "${as[@]}" $bin/initdb -A trust -N -U alice -D data >/dev/null
    # The delay is spent under the WAL's write lock, so backends queue for it on any disk.
    "${as[@]}" $bin/postgres -D data -k "$SHARED" -c listen_addresses= -c commit_delay=5000 -c commit_siblings=0 \
        2>log 3>&- &
    POSTGRES=$!
    wait_until $bin/pg_isready -q
    echo 'select txid_current(), pg_logical_emit_message(true, $$$$, $$$$);' >commit.sql
    $bin/pgbench -n -f commit.sql -c 4 -T 60 >/dev/null 2>&1 3>&- &
    end_later $!
    wait_until sh -c "[ \$(pgrep -cfP $POSTGRES alice) -ge 4 ]"

    "$UNSPOOL" record --off-cpu --wakers --max-wait 0.5s -d 1 -p "$POSTGRES" -o p.folded -o p.txt
    assert_share p.folded ';.woken by.;postgres: backend;.*;XLogFlush;LWLockRelease;' \
        '^postgres: backend;.*;XLogFlush;LWLockAcquireOrWait;' 90
    assert_matches "$(<p.txt)" 'from LWLockAcquireOrWait < XLogFlush.*woken by [^ ]* < LWLockRelease < XLogFlush'
    assert_equal "$(grep -c alice p.folded)" 0
}
