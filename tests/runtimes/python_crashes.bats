#!/usr/bin/env bats
# Python's frames in the reports of `unspool run`.

load ../support/common
load runtimes

CRASH=$FIXTURES/python/crash.py

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    ulimit -c 0
}

@test "a crashed thread has the frames that Python reports, in each layout of frames" {
    for version in 3.11 3.9 3.12 3.14t; do
        use_python $version
        rm -f report
        run -139 "$UNSPOOL" run --json --threads -o report -- "$PYTHON" "$CRASH"
        assert_equal "$(jq -r '.threads[0].runtime_frames[] | "\(.function) \(.file):\(.line)"' report)" "$output"
        assert_equal "$(jq -r '.threads[1].runtime_frames[-1] | "\(.function):\(.line)"' report)" '<module>:23'
    done
}

@test "as text, they follow the native frames, with a recursion folded" {
    run -139 "$UNSPOOL" run -o report -- /usr/bin/python3 "$CRASH"
    assert_matches "$(<report)" "strlen.*its python frames:
  descend at $CRASH:18
  descend at $CRASH:17
  \[the frame above repeats 19 more times\]
  Thread.run at "
}
