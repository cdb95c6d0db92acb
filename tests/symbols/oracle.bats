# Inline chains against llvm-symbolizer's. compare.mjs explains each kind of difference.
load common

@test "100,000 addresses in libc" {
    debug_file=$(debug_file_of "$LIBC") || skip "needs libc6-dbg"
    random_addresses "$LIBC" 100000 1 | agrees_with_llvm "$LIBC" "$debug_file"
}

@test "100,000 addresses in a large C++ library" {
    random_addresses "$LARGE_CXX" 100000 1 | agrees_with_llvm "$LARGE_CXX"
}

@test "100,000 addresses in a Rust program" {
    build_rust words
    random_addresses words 100000 1 | agrees_with_llvm words
}

@test "100,000 addresses in a clang LTO build" {
    build_lto words
    random_addresses words 100000 1 | agrees_with_llvm words
}

@test "every address, in DWARF 2 to 5 from gcc and clang" {
    for compiler in gcc clang; do
        for version in 2 3 4 5; do
            build program $compiler -gdwarf-$version
            all_addresses program | agrees_with_llvm program
        done
    done
}

@test "every address, in 64-bit DWARF and in gcc's LTO" {
    build program clang -gdwarf64 -gdwarf-aranges
    all_addresses program | agrees_with_llvm program
    build program gcc -flto
    all_addresses program | agrees_with_llvm program
}

@test "gcc and clang objects in one binary, where only gcc's are in .debug_aranges" {
    clang -g -O2 -c "$SOURCES/second.c"
    gcc -g -O2 -o program "$SOURCES/first.c" second.o
    all_addresses program | agrees_with_llvm program
    assert_matches "$("$UNSPOOL" symbolize -ie program second)" 'second.c:[0-9]'
}

@test "gcc's lambdas and local functions, which have no linkage name in DWARF" {
    g++ -g -O2 -o words "$SOURCES/words.cc"
    all_addresses words | agrees_with_llvm words
    names=$(all_addresses words | "$UNSPOOL" symbolize -fCe words | grep -E '^(main|\(anon)' | sort -u)
    assert_matches "$names" '\(anonymous namespace\)::hash_of\(char const\*\)'
    assert_matches "$names" 'main::\{lambda\(char const\*\)#1\}::operator\(\)'
    refute_matches "$names" 'clone'
}
