#!/usr/bin/env bats
# Parked goroutines in `unspool stack`, against Go's own dump. The programs are stripped.

load ../support/common
load ../support/stopped
load ../sources/record
load runtimes

setup() {
    need_attach
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_server
}

# park GO COUNT [FLAG...]
park() {
    go_build "$1" "$PWD/parked" "$FIXTURES/go/parked" "${@:3}"
    rm -f input reported && mkfifo input
    ./parked "$2" 0<>input >reported 3>&- &
    SERVER=$!
    wait_until grep -qsx ready reported
}

# Each of these two prints "ID [STATE] FUNCTION FILE:LINE ... by FUNCTION FILE:LINE" for every
# goroutine but the first. Go's dump leaves out the runtime's frames.
as_reported() {
    awk '/^goroutine / { if (line) print line; sub(/(, [^]]*)?\]:$/, "]"); line = substr($0, 11); next }
         /^created by / { name = "by " $3; next }
         /^\t/ { if (name !~ /^runtime\./) line = line " " name " " $1; next }
         { name = $0; sub(/\([^()]*\)$/, "", name) }
         END { print line }' reported | grep -v '^1 ' | sort
}

as_dumped() {
    "$UNSPOOL" stack --json "$1" | jq -r '
        def place: "\(.function) \(.file):\(.line)";
        .parked[] | select(.truncated == null and .frames[-1].function == "runtime.goexit") |
        ([.frames[] | select(.function | startswith("runtime.") | not) | place] | join(" ")) as $frames |
        "\(.tasks[].id) [\(.state)] \($frames) by \(.created_by | place)"' | grep -v '^1 ' | sort
}

assert_as_reported() {
    as_reported >expected
    assert_equal "$(wc -l <expected)" "$2"
    as_dumped "$1" >found
    assert_equal "$(diff expected found | head -6)" ''
}

@test "10,000 goroutines of Go 1.19 are as Go reports them, live and in a core" {
    park /usr/bin/go 10000
    assert_as_reported "$SERVER" 10000
    run -0 "$UNSPOOL" stack "$SERVER"
    assert_matches "$output" '1429 goroutines: [-0-9, ]+\.\.\., chan send.*main\.send at .*created by main\.start at '
    gdb -nx -batch -p "$SERVER" -ex 'gcore dump' >/dev/null 2>&1
    assert_as_reported dump 10000
}

@test "10,000 goroutines of the newest Go are as Go reports them" {
    need_conda go go-nocgo
    park "$CONDA_PREFIX_DIR/bin/go" 10000
    assert_as_reported "$SERVER" 10000
}

@test "goroutines are found in a PIE whose pointers are left to the loader" {
    GO_LDFLAGS='-linkmode external -extldflags -fuse-ld=lld' park /usr/bin/go 50 -buildmode=pie
    assert_as_reported "$SERVER" 50
}
