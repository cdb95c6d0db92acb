#!/usr/bin/env bats

load ../support/common

@test "the page, the SVG and speedscope, in a browser" {
    command -v chromium >/dev/null || skip "needs chromium"
    [[ -d $UNSPOOL_SOURCE/node_modules/playwright-core ]] || skip "needs npm ci"
    cd "$BATS_TEST_TMPDIR"
    "$UNSPOOL_BUILD/tests/profile_example" >example.pb.gz
    "$UNSPOOL" report example.pb.gz -o example.html -o example.svg -o example.folded -o example.json
    "$UNSPOOL" report /dev/null -o empty.html
    printf 'p;%s\n' 'slower 3000' 'steady 5000' 'removed 2000' >before.folded
    printf 'p;%s\n' 'slower 9940' 'steady 10060' >after.folded
    "$UNSPOOL" diff before.folded after.folded -o diff.html
    printf 'p;%s\n' 'f_[i];g_[j] 1' 'f;g 99' | "$UNSPOOL" report - -o namesakes.html
    printf 'p;f;g 1\n' | "$UNSPOOL" report - -o plain.html
    { echo 'p;wait 1000000'; seq -f 'p%.0f;wait 1' 1200; } | "$UNSPOOL" report - -o many.html -o many.svg
    node "$BATS_TEST_DIRNAME/viewer_test.js"
}

@test "a name that does not fit keeps its telling part" {
    command -v node >/dev/null || skip "needs node"
    node "$BATS_TEST_DIRNAME/names_test.js"
}
