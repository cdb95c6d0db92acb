#!/usr/bin/env bats
# What `unspool record` lets into its outputs, and what must not cost it a recording.

load ../support/common

# shellcheck disable=SC2016 # for the inner shell
SPIN='i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done'

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    echo "$SPIN" >spin.sh
}

# title_of PROFILE
title_of() {
    "$UNSPOOL" report "$1" | sed -n 1p
}

@test "of a command's arguments, only those that name a file reach an output" {
    touch input
    "$UNSPOOL" record -o a.html -o a.pb.gz -o a.svg -o a.json.gz -o a.json -o a.txt -o a.tree \
        -- sh spin.sh --password=hunter2 -p hunter2 input hunter2
    refute_matches "$(gzip -dcf a.* | tr -d '\0')" hunter2
    assert_equal "$(title_of a.html)" 'sh spin.sh ... input ...'
}

@test "--title names a recording, or renames a profile" {
    "$UNSPOOL" record --title 'nightly <run>' -o a.html -- sh spin.sh
    assert_equal "$(title_of a.html)" 'nightly <run>'
    "$UNSPOOL" report a.html --title other -o b.pb.gz
    assert_equal "$(title_of b.pb.gz)" other
}

# without_reader COMMAND...: runs it with descriptor 5 as a pipe that nobody reads.
without_reader() {
    mkfifo pipe
    # shellcheck disable=SC2094 # a reader, only for as long as it takes to open the writer
    (exec 6<>pipe 5>pipe 6<&- && exec env --default-signal=PIPE bash -c "$1" "$UNSPOOL")
}

# shellcheck disable=SC2016 # for the inner shell
@test "a closed pipe costs no file" {
    run -1 without_reader '"$0" record -o - -o keep.html -- sh spin.sh >&5'
    assert_matches "$output" 'cannot write standard output: Broken pipe'
    rm pipe
    run -141 without_reader '"$0" report keep.html -o - -o again.pb.gz >&5'
    assert_equal "$output$(title_of again.pb.gz)" 'sh spin.sh'
    rm pipe
    run -0 without_reader '"$0" agent --store store.db -F 999 -- sh spin.sh 2>&5'
    "$UNSPOOL" query --store store.db
}

with_size_limit() {
    env --default-signal=XFSZ prlimit --fsize=4096 "$UNSPOOL" "$@"
}

@test "a file-size limit fails only the output that is too large, and leaves no part of it" {
    run -1 with_size_limit record -o large.html -o small.txt --top 3 -- sh spin.sh
    assert_matches "$output" 'cannot write large.html: File too large'
    echo 'app;main 1' >a.folded
    run -1 with_size_limit report a.folded -o large.html
    assert_matches "$output" 'cannot write large.html: File too large'
    assert_equal "$(find . -type f | sort | xargs)" './a.folded ./small.txt ./spin.sh'
    run -1 with_size_limit agent --store store.db -- true
    assert_matches "$output" 'store.db: '
}

@test "a recorded command handles SIGPIPE and SIGXFSZ as it would have" {
    local how
    for how in --{default,ignore}-signal=PIPE,XFSZ; do
        assert_equal "$(env "$how" "$UNSPOOL" record -o a.txt -- grep SigIgn /proc/self/status)" \
            "$(env "$how" grep SigIgn /proc/self/status)"
    done
}
