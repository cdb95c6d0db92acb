# shellcheck shell=bash
# Builds the crash fixture, and checks its reports against the marks in its source.

# shellcheck source=tests/support/common.bash
source "${BASH_SOURCE[0]%/*}/../support/common.bash"

PLAIN=$BATS_FILE_TMPDIR/plain
LINKED=$BATS_FILE_TMPDIR/linked
INCLUDE=$UNSPOOL_SOURCE/include

# build_crash PROGRAM COMPILER [ARGUMENT...]
build_crash() {
    "$2" -O2 -g -fomit-frame-pointer -D_GNU_SOURCE -Wl,--build-id -pthread -I"$INCLUDE" -o "$1" \
        "$FIXTURES"/crash/{main,faults,handlers,hostile}.c "${@:3}" -ldl
}

build_both() {
    build_crash "$PLAIN" gcc
    build_crash "$LINKED" gcc -DLINKED "$UNSPOOL_BUILD/libunspool.a"
}

enter_test() {
    cd "$BATS_TEST_TMPDIR" || return
    ulimit -S -c 0
    PATH=$UNSPOOL_BUILD:$PATH
}

# crash run|linked CASE [OPTION...]: leaves the report in $stderr.
crash() {
    if [[ $1 == run ]]; then
        run --separate-stderr timeout -s KILL 60 "$UNSPOOL" run "${@:3}" -- "$PLAIN" "$2"
    else
        run --separate-stderr timeout -s KILL 60 "$LINKED" "$2"
    fi
}

# place_of MARK: the FILE:LINE that has the comment "here: MARK".
place_of() {
    (cd "$FIXTURES/crash" && grep -n "here: $1 \*/" -- *.* | cut -d: -f1,2)
}

# assert_died SIGNAL
# shellcheck disable=SC2154 # bats sets status
assert_died() {
    assert_equal "$status" $((128 + $(kill -l "$1")))
}

# assert_report SIGNAL CAUSE MARK [FRAME]: one whole report, whose first frame in the fixture's own
# code is on the marked line.
# shellcheck disable=SC2154 # bats sets stderr
assert_report() {
    assert_died "$1"
    assert_equal "$(grep -c '^unspool: crash in process' <<<"$stderr")" 1
    assert_matches "$stderr" $'\n'"SIG$1: $2"
    assert_matches "$stderr" 'end of crash report'
    refute_matches "$stderr" truncated
    assert_matches "$(grep -m1 ' at .*fixtures/crash/' <<<"$stderr")" "#${4:-[0-9]+} .*/$(place_of "$3")[: ]"
}
