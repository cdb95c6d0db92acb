#!/usr/bin/env bats
# A file's limits on age and size are its own, and only an option changes them.

load ../support/common
load stores

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    agent=''
}

teardown() {
    [[ ! $agent ]] || kill -KILL "$agent" 2>/dev/null || true
}

# add_profiles FILE DAYS_AGO...
add_profiles() {
    local days time
    for days in "${@:2}"; do
        time=$((EPOCHSECONDS - days * 86400))
        printf 'sample\tapp\t/\t1\tmain\nbatch\t1\t%d\t%d\t0\t1000\t0\thost=a\n' $time $time
    done | "$FEED" "$1"
}

# ages FILE: of those profiles, in days.
ages() {
    sqlite3 -cmd '.timeout 30000' "$1" "SELECT ($EPOCHSECONDS - time) / 86400 FROM batches WHERE run = 1 ORDER BY time" | xargs
}

@test "an agent with no options keeps what another was told to keep, until told otherwise" {
    add_profiles store.db 400 100 10
    "$UNSPOOL" agent --store store.db --keep 365d --max-size 9G -- true
    run -0 "$UNSPOOL" agent --store store.db -- true
    assert_equal "$(ages store.db)" '100 10'
    assert_matches "$output" 'keeps profiles for 365d, up to 9.0.+GiB'
    run -0 "$UNSPOOL" agent --store store.db --keep 20d -- true
    assert_equal "$(ages store.db)" 10
    assert_matches "$output" 'keeps profiles for 20d, up to 9.0.+GiB'
}

@test "a new store keeps 30 days" {
    "$UNSPOOL" agent --init --store store.db
    add_profiles store.db 100 10
    "$UNSPOOL" agent --store store.db -- true
    assert_equal "$(ages store.db)" 10
}

@test "a store that has no record of its retention keeps the old profiles that it holds" {
    add_profiles store.db 100 10
    run -0 "$UNSPOOL" agent --store store.db -- true
    assert_equal "$(ages store.db)" '100 10'
    assert_matches "$output" 'keeps profiles for ever'
}

@test "a running agent follows a change of retention" {
    "$UNSPOOL" agent --store store.db --keep 5d --interval 1s -- sleep 60 2>log 3>&- &
    agent=$!
    wait_until grep -q 'for 5d' log
    "$UNSPOOL" agent --init --store store.db --keep 365d
    wait_until grep -q 'for 365d' log
    add_profiles store.db 100
    kill -TERM "$agent"
    wait "$agent" || true
    assert_equal "$(ages store.db)" 100
}

@test "a spool keeps its retention while its server is away" {
    local port
    # shellcheck disable=SC2016 # JavaScript
    port=$(node -e 's = net.createServer().listen(0, "127.0.0.1", () => { console.log(`${s.address().port}`); s.close() })')
    add_profiles spool.db 400 100
    "$UNSPOOL" agent --store "http://127.0.0.1:$port" --spool spool.db --keep 365d -- true
    "$UNSPOOL" agent --store "http://127.0.0.1:$port" --spool spool.db -- true
    assert_equal "$(ages spool.db)" 100
}

@test "an agent says when size, and not age, costs a store its profiles" {
    add_profiles store.db 3 2 1
    run -0 "$UNSPOOL" agent --store store.db --max-size 1K -- true
    assert_matches "$output" 'reached --max-size, so its oldest 3 profiles are deleted'
}

@test "a store on a network file system is only read, and only while it is not in use" {
    add_profiles store.db 0
    printf '%s\n' '#include <sys/vfs.h>' \
        'int statfs(const char *path, struct statfs *status) { status->f_type = 0x6969; return 0; }' |
        cc -shared -fPIC -o nfs.so -xc -
    LD_PRELOAD=./nfs.so run -1 "$UNSPOOL" agent --store store.db -- true
    assert_matches "$output" 'store.db is on a network file system'
    LD_PRELOAD=./nfs.so run -0 "$UNSPOOL" query --store store.db
    touch store.db-wal
    LD_PRELOAD=./nfs.so run -1 "$UNSPOOL" query --store store.db
}
