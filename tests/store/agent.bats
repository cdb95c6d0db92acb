#!/usr/bin/env bats
# `unspool agent`, on real processes, through crashes, a full disk and a server that goes away.
# shellcheck disable=SC2030,SC2031 # teardown runs in the same shell as its test

load ../support/common
load stores

BUSY=$BATS_FILE_TMPDIR/busy

setup_file() {
    cc -O2 -fomit-frame-pointer -Wl,--build-id -o "$BUSY" "$FIXTURES/store/busy.c"
    start_cluster
}

teardown_file() {
    stop_cluster
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    agent='' busy=''
}

teardown() {
    local pid
    for pid in $agent $busy; do
        kill -KILL "$pid" 2>/dev/null || true
    done
    [[ ! -f log ]] || cat log
}

need_perf_events() {
    "$UNSPOOL" record --sampler stream -o - -- true &>/dev/null || skip "needs perf events"
}

start_busy() {
    need_perf_events
    "$BUSY" 3>&- &
    busy=$!
    disown
}

# start_agent OPTION...: on the busy process, with a profile each second.
start_agent() {
    rm -f metrics
    "$UNSPOOL" agent -p "$busy" -F 199 --interval 1s --metrics metrics "$@" 2>>log 3>&- &
    agent=$!
}

stop_agent() {
    kill -TERM "$agent"
    wait "$agent"
    agent=''
}

kill_agent() {
    kill -KILL "$agent"
    wait "$agent" || true
    agent=''
}

metric() {
    awk -v name="unspool_agent_$1" '$1 == name { print $2 }' "${METRICS:-metrics}"
}

# reached METRIC LEAST
reached() {
    [[ -f ${METRICS:-metrics} ]] && (($(metric "$1") >= $2))
}

# sample_into STORE...: at least 300 samples of the busy process, by an agent for each.
sample_into() {
    local store agents=()
    rm -f ./*.prom
    for store; do
        "$UNSPOOL" agent --store "$store" -p "$busy" -F 999 --interval 1s --metrics "${store##*/}.prom" 3>&- &
        agents+=($!)
    done
    agent=${agents[*]}
    for store; do
        METRICS=${store##*/}.prom wait_until reached samples_total 300
    done
    kill -TERM "${agents[@]}"
    wait "${agents[@]}"
    agent=''
}

# is_past SECOND
is_past() {
    ((EPOCHSECONDS > $1))
}

# samples_in STORE [OPTION...]
samples_in() {
    "$UNSPOOL" query --store "$@" -o - | awk '{ sum += $NF } END { print sum }'
}

@test "profiles outlive their program, with whole stacks and labels, in a private file" {
    cp "$BUSY" app
    run -0 "$UNSPOOL" agent --store new/store.db -F 199 --label $'role=api\r' --metrics metrics -- ./app 300
    local build_id
    build_id=$(readelf -n app | awk '/Build ID/ { print $3 }')
    rm app
    run -0 "$UNSPOOL" query --store new/store.db -l "host=$(uname -n)" -l role=api -l process=app \
        -l "build_id=$build_id" -l cgroup!= -o -
    assert_matches "$output" $'(^|\n)app;_start;[^\n]*;main;serve;parse [0-9]+'
    assert_equal "$(samples_in new/store.db)" "$(metric samples_total)"
    assert_equal "$(stat -c %a new new/store.db)" $'700\n600'
}

@test "query --compare finds a regression in a real program, from both stores" {
    local stores=(store.db) store middle
    if has_clickhouse; then
        create_database regression
        stores+=("$SERVER/regression")
    fi
    start_busy
    sample_into "${stores[@]}"
    kill -USR1 "$busy"
    wait_until is_past "$EPOCHSECONDS"
    middle=$EPOCHSECONDS
    sample_into "${stores[@]}"
    for store in "${stores[@]}"; do
        run -0 "$UNSPOOL" query --store "$store" --since @"$middle" --until @$((middle + 3600)) --compare 1h
        assert_matches "$(grep -E -m1 ' (parse|render)$' <<<"$output")" '\+.* render$|-.* parse$'
        assert_matches "$output" $'\\+[^\n]* render'
    done
}

@test "after kill -9 at any moment the store opens, and has all that was reported stored" {
    local round deadline stored=0
    RANDOM=1
    start_busy
    for round in 1 2 3 4 5; do
        start_agent --store store.db --label "round=$round"
        # Odd rounds end as it starts, and even ones in the middle of a write.
        if ((round % 2)); then
            sleep "0.0$((RANDOM % 30))"
        else
            wait_until reached samples_total 1
            # The log has something in it only during a write, which a busy machine may let us miss.
            for ((deadline = SECONDS + 2; SECONDS < deadline; )); do
                [[ ! -s store.db-wal ]] || break
            done
        fi
        kill_agent
        if [[ -e store.db ]]; then "$UNSPOOL" query --store store.db --list >/dev/null; fi
        if reached samples_total 1; then
            assert_true "$(samples_in store.db -l "round=$round") >= $(metric samples_total)"
            stored=$((stored + 1))
        fi
    done
    assert_true "$stored >= 2"
    assert_equal "$(sqlite3 store.db 'PRAGMA integrity_check')" ok
}

# Runs the busy process beside a small disk that only it sees. `inside` runs a command there.
start_busy_with_disk() {
    unshare --map-root-user --mount true 2>/dev/null || skip "needs a mount namespace"
    need_perf_events
    mkdir disk
    # shellcheck disable=SC2016 # for the inner shell
    unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=512k none disk && touch ready && exec "$0"' "$BUSY" 3>&- &
    busy=$!
    disown
    wait_until test -e ready
    inside=(nsenter --target "$busy" --mount --preserve-credentials)
    ((EUID == 0)) || inside+=(--user)
    inside+=(env -C "$PWD")
}

start_agent_on_disk() {
    "${inside[@]}" "$UNSPOOL" agent -p "$busy" --interval 1s -F 199 --metrics metrics --store disk/store.db 2>log 3>&- &
    agent=$!
}

fill_disk() {
    ! "${inside[@]}" dd if=/dev/zero of=disk/filler bs=4k oflag=append conv=notrunc 2>/dev/null
}

# A write that is under way gives its room back afterwards, so once may not be enough.
filling_holds_back() {
    fill_disk && reached profiles_in_memory "$1"
}

@test "on a full disk the store opens, and profiles wait until there is room" {
    start_busy_with_disk
    start_agent_on_disk
    wait_until reached samples_total 20
    wait_until filling_holds_back 2
    run -0 "${inside[@]}" "$UNSPOOL" query --store disk/store.db -o -
    assert_matches "$output" 'main;serve'
    "${inside[@]}" rm disk/filler
    stop_agent
    "${inside[@]}" cp disk/store.db .
    assert_equal "$(samples_in store.db)" "$(metric samples_total)"
    # Each outage is told of once.
    assert_matches "$(<log)" 'disk is full; profiles wait in memory'
    assert_equal "$(grep -c 'profiles wait in memory' log)" "$(grep -c 'reach the disk again' log)"
}

@test "a store that nothing has open is read on a full or read-only disk, and an agent waits for room" {
    start_busy_with_disk
    printf 'sample\tapp\t/\t3\tmain\nbatch\t1\t%d\t0\t0\t1000\t0\thost=a\n' "$EPOCHSECONDS" |
        "${inside[@]}" "$FEED" disk/store.db
    "${inside[@]}" mount --options-mode ignore -o remount,bind,ro disk
    assert_equal "$("${inside[@]}" "$UNSPOOL" query --store disk/store.db --list | grep -c host=a)" 1
    "${inside[@]}" mount --options-mode ignore -o remount,bind,rw disk
    fill_disk
    assert_equal "$("${inside[@]}" "$UNSPOOL" query --store disk/store.db --list | grep -c host=a)" 1
    start_agent_on_disk
    wait_until reached profiles_in_memory 1
    assert_equal "$("${inside[@]}" "$UNSPOOL" query --store disk/store.db --list | grep -c host=a)" 1
    "${inside[@]}" rm disk/filler
    stop_agent
}

@test "profiles wait in the spool while a shard is away, and none is counted twice" {
    need_cluster
    create_database outage
    start_busy
    start_agent --store "$SERVER/outage" --spool spool.db
    wait_until reached profiles_uploaded_total 1
    refute_matches "$(tr '\0' ' ' <"/proc/$agent/cmdline")$(tr '\0' ' ' <"/proc/$agent/environ")" "${UNSPOOL_CREDENTIALS#*:}"
    cluster kill
    wait_until reached upload_errors_total 1
    stop_agent
    local taken
    taken=$(metric samples_total)
    assert_true "$(sqlite3 spool.db 'SELECT count(*) FROM batches') >= 2"

    # An agent that dies between sending a batch and forgetting it leaves just such a copy.
    cp spool.db again.db
    cluster start 1
    start_agent --store "$SERVER/outage" --spool spool.db
    wait_until reached profiles_stored_total 1
    cluster start 2
    stop_agent
    taken=$((taken + $(metric samples_total)))
    wait_until drained "$SERVER/outage" spool.db
    wait_until drained "$SERVER2/outage" again.db

    assert_equal "$(samples_in "$SERVER/outage" -l process=busy)" "$taken"
    assert_matches "$(<log)" 'profiles wait in the spool'
    refute_matches "$(<log)" "${UNSPOOL_CREDENTIALS#*:}"
}

@test "the metrics are in Prometheus's text format, and count the eBPF program's time" {
    run -0 "$UNSPOOL" agent --store store.db -F 999 --metrics metrics -- "$BUSY" 300
    local sampler=$output name='unspool_agent_[a-z_]+'
    run -1 grep -Ev "^(# HELP $name [^\\]+|# TYPE $name (counter|gauge)|$name [0-9.]+(e[-+][0-9]+)?)$" metrics
    assert_equal "$(grep -v '^#' metrics | cut -d' ' -f1)" "$(awk '$2 == "TYPE" && !seen[$3]++ { print $3 }' metrics)"
    [[ $sampler == *'eBPF sampler'* ]] || skip "needs eBPF"
    assert_true "$(metric ebpf_seconds_total) > 0"
}

@test "a command that the agent starts does not get its credentials" {
    UNSPOOL_CREDENTIALS=user:hunter2 run -0 "$UNSPOOL" agent --store store.db -- env
    refute_matches "$output" hunter2
}

@test "bad options are refused before anything is made" {
    run -2 "$UNSPOOL" agent --store store.db --label process=x -- true
    assert_matches "$output" "sets the label 'process' itself"
    run -2 "$UNSPOOL" agent --store store.db --interval 7s -- true
    assert_matches "$output" 'must divide an hour'
    run -2 "$UNSPOOL" agent --store store.db --keep 30 -- true
    assert_matches "$output" "'30' is not a duration"
    [[ ! -e store.db ]]
}
