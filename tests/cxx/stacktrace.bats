#!/usr/bin/env bats
# <unspool.hpp> and libunspool-cxx, as installed, with each compiler and C++ runtime.
# shellcheck disable=SC2154 # bats sets stderr

load ../support/common

SOURCE=$FIXTURES/cxx/throws.cc

setup_file() {
    cmake --install "$UNSPOOL_BUILD" --prefix "$BATS_FILE_TMPDIR/prefix" >/dev/null
    PKG_CONFIG_PATH=$(dirname "$(find "$BATS_FILE_TMPDIR/prefix" -name unspool.pc)")
    export PKG_CONFIG_PATH
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    ulimit -S -c 0
    PATH=$UNSPOOL_BUILD:$PATH
}

# compile COMPILER [ARGUMENT...]: the fixture and the example.
compile() {
    local flags
    read -ra flags < <(pkg-config --cflags unspool-cxx)
    "$1" -std=c++17 -O2 -g -Wall -Wextra -Wpedantic -Werror "${flags[@]}" "${@:2}" -c "$SOURCE" \
        "$UNSPOOL_SOURCE/examples/exceptions.cc"
}

# link shared|static COMPILER [ARGUMENT...]
link() {
    local flags name
    read -ra flags < <(pkg-config --libs "--${1/shared/libs}" unspool-cxx)
    [[ $1 == shared ]] || flags=("-Wl,-Bstatic" "${flags[@]}" "-Wl,-Bdynamic")
    for name in throws exceptions; do
        "$2" $name.o "${flags[@]}" "${@:3}" -pthread -Wl,-rpath,"$(pkg-config --variable=libdir unspool)" -o $name
    done
}

# assert_starts_at TEXT MARK: the stack is whole, and first enters the fixture at the marked line.
assert_starts_at() {
    assert_matches "$(grep -m1 ' at .*throws.cc' <<<"$1")" "throws.cc:$(grep -n "here: $2\$" "$SOURCE" | cut -d: -f1)\\b"
    refute_matches "$1" 'truncated|in unspool|allocate_exception'
}

check() {
    local each
    for each in int:int library:library rethrown:mixed pointer:mixed future:int current:current skip:skip; do
        assert_starts_at "$(./throws "${each%:*}")" "${each#*:}"
    done
    assert_matches "$(./throws library)" 'parse\(std::string const&, std::vector<std::string>&\)'
    assert_equal "$(./throws values)" '2 10'

    run -134 --separate-stderr ./throws pointer uncaught
    assert_matches "$stderr" $'\nexception: Mixed\nwhat: two.x0alines\n'
    assert_starts_at "${stderr#*was thrown from:}" mixed
    UNSPOOL_CRASH_OPTIONS=json run -134 --separate-stderr ./throws int uncaught
    assert_equal "$(grep '^{' <<<"$stderr" | jq -r '"\(.exception) \(.what) \(.thrown.frames[0].source[0].function)"')" \
        'int null throw_int()'

    assert_matches "$(./exceptions)" 'shop::price_of[^#]*exceptions.cc:18.*caught in:.*#0 [^#]* in main'
}

@test "gcc: shared, static, and with a static libstdc++" {
    compile g++
    link shared g++
    check
    link static g++
    check
    link shared g++ -static-libstdc++ -static-libgcc
    check
}

@test "gcc, under AddressSanitizer" {
    compile g++ -fsanitize=address -O1
    link shared g++ -fsanitize=address
    check
}

@test "clang with libstdc++" {
    compile clang++
    link shared clang++
    check
}

@test "clang with libc++, shared and static, and std::format" {
    need_conda libcxx-16 libcxx=16.0.0
    local libcxx=(-nostdlib++ -L"$CONDA_PREFIX_DIR/lib" "-Wl,-rpath,$CONDA_PREFIX_DIR/lib" -lc++experimental -lc++ -lc++abi)
    compile clang++ -std=c++20 -nostdinc++ -isystem "$CONDA_PREFIX_DIR/include/c++/v1" \
        -D_LIBCPP_ENABLE_EXPERIMENTAL -D__cpp_lib_format=201907L
    link shared clang++ "${libcxx[@]}"
    check
    assert_starts_at "$(./throws format)" current
    link static clang++ "${libcxx[@]}"
    check
}

@test "a throw in a library that was built without us is found, linked or loaded late" {
    echo 'extern "C" void plugin() { throw 1; }' >plugin.cc
    g++ -g -shared -fPIC plugin.cc -o libplugin.so
    cat >host.cc <<'END'
#include <dlfcn.h>
#include <iostream>
#include <unspool.hpp>
int main()
try { reinterpret_cast<void (*)()>(dlsym(dlopen("./libplugin.so", RTLD_NOW), "plugin"))(); }
catch (int) { std::cout << unspool::stacktrace::from_current_exception(); }
END
    local flags linked
    read -ra flags < <(pkg-config --cflags --libs unspool-cxx)
    for linked in -Wl,--as-needed -Wl,--no-as-needed; do
        g++ host.cc "${flags[@]}" $linked ./libplugin.so -o host
        assert_matches "$(LD_LIBRARY_PATH=$(pkg-config --variable=libdir unspool) ./host)" '^  #0 [^#]*plugin.cc:1.*in main'
    done
}

@test "under run, an uncaught exception's type and text need no library" {
    printf '#include <string>\nint main() { return std::stoi("x"); }\n' >plain.cc
    g++ plain.cc -o plain
    run -134 unspool run -- ./plain
    assert_matches "$output" $'\nexception: std::invalid_argument\nwhat: stoi\n'
}

@test "naming a stack starts no thread and writes no file" {
    compile g++ -O0
    link shared g++
    HOME=$PWD/home XDG_CACHE_HOME='' strace -f -o calls -e trace=clone,clone3,mkdir,mkdirat ./throws current
    run -1 grep -E 'clone|mkdir' calls
}
