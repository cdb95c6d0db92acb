#!/usr/bin/env bats
# Random call trees must log the same under the drop-in as under libgcc.

load ../support/common
load compat

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    runtime=()
}

# Debian's development files for libc++ conflict with libunwind's, so name the libraries themselves.
use_libcxx() {
    runtime=(-nostdlib++ -l:libc++.so.1 -l:libc++abi.so.1 -l:libunwind.so.1)
}

# build_library NAME SHAPE FLAG...
build_library() {
    [[ -e $2.o ]] || "${compile[@]}" -c -fPIC -DSHAPE="$2" "$FIXTURES/compat/module.cc" -o "$2.o"
    "${compile[@]}" -shared "$2.o" -o "$1.so" "${@:3}"
}

# check_trees COMPILER FLAG...
check_trees() {
    local compile=("$@" -std=c++17) seeds=$((${UNSPOOL_LONG_TESTS:-0} ? 600 : 150)) event twin
    [[ ! ${EMULATOR:-} ]] || seeds=$((seeds / 4))
    ((${#runtime[@]} == 0)) || compile+=(-DRETHROWN=long)
    rm -f ./*.o
    "${compile[@]}" -rdynamic "$FIXTURES"/compat/{trees.cc,odd_frames.S} -o trees "${runtime[@]}"
    build_library one 1 "${runtime[@]}"
    build_library with_no_id 5 -Wl,--build-id=none "${runtime[@]}"
    for twin in {1,2}-{sha1,none}; do
        "$@" -shared -nostdlib -DSHAPE="${twin%-*}" -Wl,--build-id="${twin#*-}" \
            "$FIXTURES/compat/twin.S" -o "twin-$twin.so"
    done
    if ((${#runtime[@]} == 0)); then
        build_library own_unwinder 1 -static-libgcc
        # Its exceptions are freed by its own code, so it must outlive them.
        build_library own_runtime 5 -static-libgcc -static-libstdc++ -Wl,--exclude-libs,ALL,-z,nodelete
    fi

    WARM_UP=1 with_preload libgcc_s.so.1 ./trees 1 "$seeds" ./*.so >expected
    with_preload "$COMPAT" ./trees 1 "$seeds" ./*.so >found
    cmp expected found || fail "$*: $(diff expected found | head)"
    # Libraries then call the original's _Unwind_Resume, whose contexts come to our accessors.
    DEEP_BIND=1 with_preload "$COMPAT" ./trees 1 $((seeds / 3)) ./*.so >deep
    cmp -n "$(wc -c <deep)" expected deep || fail "$*, bound deeply: $(diff expected deep | head)"
    for event in destructor catch rethrow pushed module 'joined 1' 'joined ffff' stop trace terminate; do
        grep -q "^$event" found || fail "$*: no tree logged '$event'"
    done
}

# check_levels COMPILER FLAG...
check_levels() {
    local level
    [[ ${UNSPOOL_LONG_TESTS:-} ]] || skip "a long test"
    for level in -O0 -O1 -O2 -O3 -Os; do
        check_trees "$@" $level
    done
}

@test "gcc and libstdc++, with exceptions from faults" {
    check_trees g++ -O2 -fnon-call-exceptions -DNON_CALL_EXCEPTIONS
    grep -q ^fault found
}

@test "in a plugin of a C program, which loads libgcc late" {
    local compile=(g++ -O1 -std=c++17)
    cc "$FIXTURES/compat/host.c" -o host
    "${compile[@]}" -shared -fPIC "$FIXTURES"/compat/{trees.cc,odd_frames.S} -o trees -Wl,-soname,"$PWD/trees"
    build_library one 1 ./trees
    ./host ./trees 1 100 ./one.so >expected
    LD_PRELOAD=$COMPAT ./host ./trees 1 100 ./one.so >found
    cmp expected found
    grep -q ^stop found
}

@test "clang and libc++" {
    use_libcxx
    check_trees clang++ -O2
}

@test "AArch64, with pointer authentication, SVE and exceptions from faults" {
    use_aarch64
    check_trees aarch64-linux-gnu-g++ -O2 -mbranch-protection=standard -march=armv8.2-a+sve \
        -fnon-call-exceptions -DNON_CALL_EXCEPTIONS
    grep -q ^vector found
}

@test "gcc and libstdc++, at each level" {
    check_levels g++
}

@test "clang and libstdc++, at each level" {
    check_levels clang++
}

@test "clang and libc++, at each level" {
    use_libcxx
    check_levels clang++
}

@test "gcc on AArch64, at each level" {
    use_aarch64
    check_levels aarch64-linux-gnu-g++
}

@test "clang on AArch64, at each level" {
    use_aarch64
    check_levels clang++ --target=aarch64-linux-gnu
}
