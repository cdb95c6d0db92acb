#!/usr/bin/env bats
# node with no flags, against V8's own word: Error.stack and --cpu-prof.

load ../support/common
load ../support/stopped
load runtimes
load v8

setup() {
    need_x86_64 "V8's frames are read only there"
    PLACES=$FIXTURES/v8/places.cjs
    NODE=${UNSPOOL_NODE:-node}
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_targets
}

# assert_places SAMPLER LEAST_PERCENT NODE_ARGUMENT...
assert_places() {
    local percent unseen wrong
    "$UNSPOOL" record --sampler "$1" -F 999 -o out.pb.gz -o out.folded -- "$NODE" "${@:3}" >reported
    read -r percent unseen wrong < <(judge_spins reported out.pb.gz)
    assert_equal "$unseen unseen, $wrong wrong" "0 unseen, 0 wrong"
    assert_true "$percent >= $2"
    assert_whole out.folded 99
}

# Older versions know no Maglev.
baseline_only() {
    echo --no-opt
    "$NODE" --no-maglev -e 0 2>/dev/null && echo --no-maglev
}

@test "eBPF gives the names, files and lines of Error.stack, with inlined calls" {
    need_sampler bpf
    assert_places bpf 97 "$PLACES" 1.5
}

@test "so does ptrace, in baseline code and in a worker" {
    need_sampler ptrace
    # shellcheck disable=SC2046 # flags
    assert_places ptrace 99 $(baseline_only) "$PLACES" 0.7 worker
}

@test "no name is wrong while the collector moves functions and code" {
    need_sampler bpf
    assert_places bpf 50 --expose-gc --stress-compaction "$PLACES" 1.5
}

@test "the stream sampler, which reads the heap late, gives no wrong name" {
    need_sampler stream
    assert_places stream 50 --max-semi-space-size=1 "$PLACES" 1
}

# innermost_chain <JSON: the frames from `visit` to `spin`, as places.cjs prints them.
innermost_chain() {
    jq -r '[.. | objects | select(.file? // "" | endswith(".cjs")) | "\(.function) \(.file):\(.line)"] | reverse | join(";")' |
        sed 's/.*;visit /visit /; s/;probe .*//'
}

@test "a dump and a core have the interpreted frames of Error.stack" {
    need_attach
    start_target "$NODE" "$PLACES" 0
    local expected
    expected=$(tail -n 2 target.out | head -n 1)
    assert_equal "$("$UNSPOOL" stack --json "$TARGET" | innermost_chain)" "$expected"
    [[ ${UNSPOOL_LONG_TESTS:-} ]] || return 0
    gcore -o core "$TARGET"
    assert_equal "$("$UNSPOOL" stack --json "core.$TARGET" | innermost_chain)" "$expected"
}

@test "without eBPF, auto takes ptrace for node" {
    need_sampler ptrace
    run without_bpf "$UNSPOOL" record -o out.folded -- "$NODE" "$PLACES" 0.3
    assert_matches "$output" 'ptrace sampler'
    assert_true "$(weight out.folded ';main;visit;.*spin') > 0"
}

@test "a V8 that can't be read gives one note, with the flags that would help" {
    unknown_node "$PWD"
    run "$UNSPOOL" record -o out.folded -- ./node "$PLACES" 0.3
    assert_equal "$(grep -c 'cannot read JavaScript frames.*--perf-basic-prof' <<<"$output")" 1
}
