#!/usr/bin/env bats
# No cache changes a stack.

load ../support/common
load ../hard/builds

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    flags=(-I"$UNSPOOL_SOURCE/include" -I"$UNSPOOL_SOURCE/src")
    library=$UNSPOOL_BUILD/libunspool.a
}

@test "the hard cases that use a cache are exact with each cache off" {
    build_checked "$PWD/hard" "$library" gcc "${flags[@]}" "$FIXTURES/library/cache_off.c"
    local cache name caches names
    caches=$(CACHE_OFF=list ./hard)
    names=$(./hard list all | grep -E 'jit|plugins|dlopened|without_cfi|stale|same_slots|alloca')
    assert_true "$(wc -w <<<"$caches") >= 8 && $(wc -w <<<"$names") >= 8"
    for cache in $caches; do
        for name in $names; do
            run env CACHE_OFF="$cache" timeout 60 ./hard "$name" check
            ((status == 0 || status == 77)) || fail "$name, with $cache off: $output"
        done
    done
}

# agrees COMMAND...
agrees() {
    cc -O2 -fPIC -shared "${flags[@]}" "$FIXTURES/library/compare_in_malloc.c" "$library" -o compare.so
    LD_PRELOAD=$PWD/compare.so "$@" 2>log
    local compared whole wrong
    read -r _ compared _ whole _ wrong < <(grep '^compared ' log)
    assert_true "$compared > 1000 && $whole > 0.95 * $compared"
    assert_equal "$wrong" 0
}

@test "at the mallocs of SQLite, which alternates between a few stacks, the caches agree with a walk" {
    {
        echo 'create table t(a integer primary key, b); create index i on t(b);'
        seq 2000 | sed 's/.*/insert into t values(&, hex(&)); select max(b) from t where a > & - 9;/'
    } >work.sql
    agrees sqlite3 :memory: '.output /dev/null' '.read work.sql'
}

@test "at the mallocs of a JVM, with interpreted and compiled frames, the caches agree with a walk" {
    echo 'class A {}' >A.java
    agrees javac -J-XX:+PreserveFramePointer A.java
}

@test "a library that follows the loader in its list is permanent, and a dlopened namesake is not" {
    mkdir other
    echo 'void deepest(void) {}' | cc -fPIC -shared -x c - -o libdeepest.so
    cp libdeepest.so other/
    local callee=deepest name
    for name in third second first; do
        echo "void $callee(void); void $name(void) { $callee(); }" |
            cc -fPIC -shared -x c - -o "lib$name.so" -L. "-l$callee" -Wl,-rpath,"$PWD"
        callee=$name
    done
    cc -D_GNU_SOURCE "${flags[@]}" "$FIXTURES/library/permanent.c" "$library" -o permanent -L. -lfirst -Wl,-rpath,"$PWD"
    assert_matches "$(ldd permanent | xargs)" 'ld-linux.*libdeepest'
    run -0 ./permanent "$PWD/other/libdeepest.so"
    assert_equal "$output" '1 0'
}
