#!/usr/bin/env bats
# Frames in binaries that the loader's path does not lead to, and in those with no build id.
# shellcheck disable=SC2154 # bats sets stderr

# shellcheck source=tests/report/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

LOADING=$BATS_FILE_TMPDIR/loading

setup_file() {
    gcc -O2 -g -w -D_GNU_SOURCE -I"$INCLUDE" "$FIXTURES/crash/loading.c" \
        "$UNSPOOL_BUILD/libunspool.a" -o "$LOADING" -ldl -pthread
}

setup() {
    enter_test
}

# build_plugin [FLAG...]: only .symtab and DWARF know its function `hidden`.
build_plugin() {
    gcc -O2 -g -shared -fPIC -Wl,--build-id,-e,enter -DNAME=hidden "$FIXTURES/crash/plugin.c" \
        -o p.so "$@"
}

# assert_named HOW PATH_REGEX [FLAG...]: with the helper and without.
assert_named() {
    build_plugin "${@:3}"
    UNSPOOL_CRASH_OPTIONS=no-helper run -139 "$LOADING" "$1" ./p.so crash
    assert_matches "$output" "#1 [^#]* in hidden\+0x[0-9a-f]+ \($2\+0x"
    build_plugin "${@:3}"
    UNSPOOL_CRASH_HELPER=$UNSPOOL run -139 "$LOADING" "$1" ./p.so crash
    assert_matches "$output" '#1 [^#]* in hidden at [^#]*plugin.c:6'
}

@test "a program that was started through the loader keeps its own frames" {
    local loader
    loader=$(readelf -l "$LOADING" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    build_plugin
    run -0 "$loader" "$LOADING" plain ./p.so print
    assert_matches "${lines[0]}" " in print\+0x[0-9a-f]+ \($LOADING\+0x"
    run -139 "$UNSPOOL" run -- "$loader" "$LOADING" plain ./p.so crash
    assert_matches "$output" '#0 [^#]* in crash at [^#]*loading.c'
    assert_matches "$output" $'modules:\n'"[^/]* $LOADING, build id"
}

@test "a library is found after the program has left the folder that it was loaded from" {
    assert_named plain "$PWD/p.so"
    assert_matches "$("$LOADING" plain ./p.so print)" " in hidden\+0x[0-9a-f]+ \($PWD/p.so\+"
}

@test "a library is found under its new name" {
    assert_named renamed "$PWD/renamed.so"
}

@test "a library in a memfd is named, with a build id or without" {
    assert_named memfd '/memfd:plugin .x28deleted)'
    assert_named memfd '/memfd:plugin .x28deleted)' -Wl,--build-id=none
}

@test "a deleted library is named through a descriptor" {
    assert_named deleted-open "$PWD/p.so .x28deleted)"
}

@test "a deleted library is named through its mapping" {
    local links=(/proc/$$/map_files/*)
    [[ -r ${links[0]} ]] || skip "needs the right to open /proc/PID/map_files"
    assert_named deleted "$PWD/p.so .x28deleted)"
}

@test "a library whose code was moved to other memory is named" {
    assert_named remapped "$PWD/p.so"
}

@test "a library that was mapped from within another file is named" {
    assert_named archive "$PWD/archive"
}

@test "with no build id, a rebuilt file never renames a log's frames" {
    build_plugin -Wl,--build-id=none
    "$LOADING" plain ./p.so print | sed -n 2p >named.log
    sed 's/ in hidden+0x[0-9a-f]*//' named.log >bare.log
    sed 's/ (Layout: .*//' named.log >released.log
    for log in *.log; do
        assert_matches "$("$UNSPOOL" symbolize "$log")" ' in hidden at .*plugin.c:6'
    done

    # The same layout, with another function in that place.
    build_plugin -Wl,--build-id=none -UNAME -DNAME=other
    for log in named.log released.log; do
        run -0 --separate-stderr "$UNSPOOL" symbolize $log
        assert_equal "$output" "$(<$log)"
        assert_matches "$stderr" 'p.so: it is from another build'
    done
    build_plugin -Wl,--build-id=none -O0
    assert_equal "$("$UNSPOOL" symbolize bare.log 2>/dev/null)" "$(<bare.log)"
}
