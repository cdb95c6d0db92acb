#!/usr/bin/env bats
# Profiles with several measures. Go's heap profiles are the real case, and its pprof the oracle.

load ../support/common

MEASURES=(alloc_objects alloc_space inuse_objects inuse_space)

# Prints why these can't run here, if so. bats takes a skip in setup_file for a failure.
obstacles() {
    command -v go >/dev/null || echo "needs go"
}

setup_file() {
    [[ ! $(obstacles) ]] || return 0
    cd "$BATS_FILE_TMPDIR" || return
    go build -o allocator "$FIXTURES/profile/allocator.go"
    ./allocator 1 >heap.pb.gz
    export PPROF_TMPDIR=$BATS_FILE_TMPDIR
}

setup() {
    [[ ! $(obstacles) ]] || skip "$(obstacles | head -1)"
    cd "$BATS_FILE_TMPDIR" || return
}

# go_top MEASURE FILE...: the lines of "self total function", by Go's pprof.
go_top() {
    go tool pprof -top -nodefraction=0 -symbolize=none -unit=bytes -sample_index="$1" "${@:2}" |
        awk 'listing { printf "%.0f %.0f %s\n", $1, $4, $6 } /flat%/ { listing = 1 }' | sort
}

@test "a heap profile keeps its four measures through a page, pprof and a sum" {
    "$UNSPOOL" report heap.pb.gz -o heap.html
    "$UNSPOOL" report heap.html -o again.pb.gz
    "$UNSPOOL" report heap.html heap.pb.gz -o twice.pb.gz
    for measure in "${MEASURES[@]}"; do
        run -0 go_top "$measure" heap.pb.gz
        assert_matches "$output" main.keep
        assert_equal "$(go_top "$measure" again.pb.gz)" "$output"
        assert_equal "$(go_top "$measure" twice.pb.gz)" "$(go_top "$measure" heap.pb.gz heap.pb.gz)"
    done
    run -0 go tool pprof -raw -symbolize=none again.pb.gz
    assert_matches "$output" $'PeriodType: space bytes\nPeriod: 524288'
    assert_matches "$output" $'\nalloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes.dflt.\n'
}

@test "--measure picks what is shown and saved as the default, and tables name the others" {
    "$UNSPOOL" report --measure alloc_objects heap.pb.gz -o objects.html
    run -0 "$UNSPOOL" report objects.html
    assert_matches "$output" $'of alloc_objects\n--measure can also show: alloc_space, inuse_objects, inuse_space\n'
    assert_matches "$output" main.churn
    refute_matches "$("$UNSPOOL" report --measure inuse_space objects.html --focus 'main\.(keep|churn)' -o -)" $' 0(\n|$)'
    run -1 "$UNSPOOL" report --measure cpu - <<<'p;f 1'
    assert_matches "$output" "does not measure 'cpu', but samples"
}

@test "folded text has objects as a count and space in bytes" {
    for measure in "${MEASURES[@]}"; do
        assert_equal "$("$UNSPOOL" report --measure "$measure" heap.pb.gz -o - | awk '{ n += $NF } END { printf "%.0f", n }')" \
            "$(go_top "$measure" heap.pb.gz | awk '{ n += $1 } END { printf "%.0f", n }')"
    done
}

@test "profiles that share only the shown measure are added up in that" {
    "$UNSPOOL" report --measure samples heap.pb.gz -o counts.pb.gz
    run -1 "$UNSPOOL" report counts.pb.gz heap.pb.gz
    assert_matches "$output" 'measure different things, samples \(count\) and inuse_space \(bytes\)'
    # One sample of 7 bytes in use, with no other measure.
    printf '\x0a\x04\x08\x01\x10\x02\x12\x02\x10\x07\x32\x00\x32\x0binuse_space\x32\x05bytes' >seven.pb
    run -0 "$UNSPOOL" report heap.pb.gz seven.pb --top 0
    assert_matches "$output" 'only inuse_space is kept.*main.keep.* 7 B '
}

@test "the page switches between measures, in a comparison too" {
    command -v chromium >/dev/null || skip "needs chromium"
    [[ -d $UNSPOOL_SOURCE/node_modules/playwright-core ]] || skip "needs npm ci"
    ./allocator 3 >more.pb.gz
    "$UNSPOOL" report heap.pb.gz -o heap.html
    "$UNSPOOL" diff --absolute heap.pb.gz more.pb.gz -o diff.html
    for measure in "${MEASURES[@]}"; do go_top "$measure" heap.pb.gz >"$measure.top"; done
    node "$BATS_TEST_DIRNAME/measures_test.js"
}

@test "a heap profile's estimated objects are not taken for samples" {
    # 256 MiB were allocated, and one sample stands for 512 KiB.
    run -0 "$UNSPOOL" report --measure alloc_objects heap.pb.gz
    assert_matches "$output" $'\n[3-6][0-9][0-9] samples, [0-9]{6,7} of alloc_objects'
    local starred=0
    for _ in {1..5}; do
        ./allocator 1 >same.pb.gz
        for measure in "${MEASURES[@]}"; do
            "$UNSPOOL" diff --absolute --measure "$measure" heap.pb.gz same.pb.gz | grep -q 'No function changed' ||
                starred=$((starred + 1))
        done
    done
    ((starred <= 8)) # one unlucky run stars four tables
    ./allocator 3 >more.pb.gz
    run -3 "$UNSPOOL" diff --absolute --fail-above 50 heap.pb.gz more.pb.gz
    assert_matches "$output" $'\ngrew [^\n]* main.keep\n'
}
