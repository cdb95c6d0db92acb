# The index on disk may save time, and must never change an answer.
load common

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    objcopy --compress-debug-sections=zstd "$LARGE_CXX" library
    random_addresses library 2000 1 >addresses
    UNSPOOL_SYMBOL_CACHE_MB=0 "$UNSPOOL" symbolize -fie library <addresses >expected
}

# [LIBRARY=FILE] answers_rightly [PREFIX...]
answers_rightly() {
    "$@" "$UNSPOOL" symbolize -fie "${LIBRARY:-$BATS_FILE_TMPDIR/library}" <"$BATS_FILE_TMPDIR/addresses" 2>&1 |
        cmp - "$BATS_FILE_TMPDIR/expected"
}

cache_files() {
    find cache -type f "$@"
}

@test "a second run reads the cache and adds nothing; it is private" {
    answers_rightly
    assert_equal "$(stat -c %a cache/unspool/symbols "$(cache_files)" | paste -sd ' ')" '700 600'
    before=$(cache_files -printf '%i %s %T@')
    answers_rightly
    assert_equal "$(cache_files -printf '%i %s %T@')" "$before"
}

@test "units that are asked for later are added" {
    head -1 "$BATS_FILE_TMPDIR/addresses" | "$UNSPOOL" symbolize -e "$BATS_FILE_TMPDIR/library"
    before=$(cache_files -printf %s)
    answers_rightly
    assert_true "$(cache_files -printf %s) > $before"
}

@test "damage anywhere is noticed and repaired" {
    answers_rightly
    file=$(cache_files)
    size=$(stat -c %s "$file")
    cp "$file" intact
    for offset in 0 130 500 $((size / 4)) $((size - 200000)) $((size - 100)); do
        cp intact "$file"
        overwrite "$file" "$offset" 100
        answers_rightly
        repaired=$(stat -c %s "$file")
        answers_rightly
        assert_equal "$(stat -c %s "$file")" "$repaired"
    done
}

@test "a writer that is killed at any write leaves a usable cache" {
    for write in 1 2 3 4 9 30 31; do
        rm -rf cache
        run ! answers_rightly strace -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=$write
        answers_rightly
    done
}

@test "a file cut anywhere is usable" {
    answers_rightly
    for size in 50% 300 100 0; do
        [[ $size != *% ]] || size=$(($(cache_files -printf %s) / 2))
        truncate -s "$size" "$(cache_files)"
        answers_rightly
    done
}

@test "several processes may write at once" {
    pids=()
    for _ in 1 2 3 4 5 6; do
        answers_rightly &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid"
    done
    answers_rightly
    assert_equal "$(cache_files | wc -l)" 1
}

@test "it stays within its size, by dropping what was used longest ago" {
    export UNSPOOL_SYMBOL_CACHE_MB=4
    for copy in 1 2 3 4; do
        cp "$BATS_FILE_TMPDIR/library" $copy
        "$UNSPOOL" symbolize -fie $copy <"$BATS_FILE_TMPDIR/addresses" | cmp - "$BATS_FILE_TMPDIR/expected"
    done
    assert_true "$(cache_files -printf '%s+')0 <= 4 * 2 ^ 20"
    assert_matches "$(cache_files)" "$(printf -- '-%x.v' "$(stat -c %i 4)")"
    refute_matches "$(cache_files)" "$(printf -- '-%x.v' "$(stat -c %i 1)")"
}

@test "it is optional: no home, a home that can't be written, a limit on file size" {
    answers_rightly env -u XDG_CACHE_HOME -u HOME
    answers_rightly env XDG_CACHE_HOME=/proc/version/cache
    answers_rightly prlimit --fsize=100000
}

@test "root leaves another user's home alone" {
    need_root
    install -d -o nobody home
    answers_rightly env -u XDG_CACHE_HOME HOME="$PWD/home"
    assert_equal "$(ls -A home)" ''
}

@test "a debug file or a dwz file that is installed later is used" {
    cp "$LARGE_CXX" library
    cp "$LARGE_CXX" twin
    dwz -m later.dwz -M common.dwz library twin
    split_off library later.debug
    objcopy --add-gnu-debuglink=later.debug library
    mv later.debug absent
    LIBRARY=library run ! answers_rightly
    mv absent later.debug
    LIBRARY=library run ! answers_rightly
    [[ -s $(cache_files) ]]
    mv later.dwz common.dwz
    LIBRARY=library answers_rightly
}

@test "a tiny program's DWARF is not worth a file" {
    build program gcc
    assert_matches "$("$UNSPOOL" symbolize -e program main)" 'first.c:[0-9]'
    [[ ! -e cache ]]
}

@test "a file that is rewritten, with the same build id, size and date, is read afresh" {
    cp "$LARGE_CXX" library
    assert_matches "$("$UNSPOOL" symbolize -se library __asan_init)" asan_rtl.cpp
    [[ -s $(cache_files) ]]
    LC_ALL=C sed 's/asan_rtl\.cpp/edit_rtl.cpp/g' "$LARGE_CXX" >edited
    touch -r library edited
    cp -p edited library
    assert_matches "$("$UNSPOOL" symbolize -se library __asan_init)" edit_rtl.cpp
}
