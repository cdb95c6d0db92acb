#!/usr/bin/env bats
# Deep stacks share their roots, so memory follows what differs between them.

load ../support/common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    if grep -qa __asan_init "$UNSPOOL"; then skip "a sanitizer keeps freed memory"; fi
}

# peak_mb COMMAND...: the most memory that it held.
peak_mb() {
    python3 -c 'import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)' "$@"
}

@test "4,000 stacks 10,000 deep are converted in a third of what a copy of each would take" {
    awk 'BEGIN { for (i = 0; i < 10000; i++) root = root ";" i % 7
        for (i = 0; i < 4000; i++) print "p" root (i % 2 ? ";a" : "") ";f" i, 1 }' |
        LC_ALL=C sort >deep.folded
    "$UNSPOOL" report deep.folded -o deep.html -o deep.pb.gz
    run -0 peak_mb "$UNSPOOL" report deep.html --output=a.{html,folded,txt,json,json.gz,svg}
    ((output < 50))
    cmp a.folded deep.folded
    "$UNSPOOL" report deep.pb.gz -o - | cmp - deep.folded
    if command -v node >/dev/null; then
        assert_equal "$(node "$BATS_TEST_DIRNAME/page_stacks.js" <deep.html | LC_ALL=C sort | cksum)" "$(cksum <deep.folded)"
    fi
}

@test "recording stacks 10,000 deep takes little more memory than recording none" {
    gcc -O1 -o deep "$FIXTURES/profile/deep.c"
    local shallow deep
    shallow=$(peak_mb "$UNSPOOL" record -o shallow.html -- sh -c 'timeout 0.3 sh -c "while :; do :; done"; :')
    deep=$(peak_mb "$UNSPOOL" record -o deep.html -- ./deep)
    assert_matches "$("$UNSPOOL" report deep.html)" '(9[0-9]|100)[.0-9]*% whole stacks.*fork_off'
    echo "shallow $shallow MB, deep $deep MB"
    ((deep < shallow + 60))
}
