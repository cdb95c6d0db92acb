# Which name an address gets, where symbolizers often go wrong.
load common

function_at() {
    "$UNSPOOL" symbolize -fC -e "$@" | sed -n '1~2p' | paste -sd ' '
}

@test "among aliases, the name that a programmer would write" {
    gcc -nostdlib -static -Wl,-e0 -o aliases "$SOURCES/aliases.s"
    objcopy --redefine-sym two_lines=$'line\nbreak' aliases
    expected='fewest_underscores_wins global_wins shorter_wins current_wins ?? label label line?break'
    all_addresses aliases | sed -n '1~4p' >addresses
    # The first look-ups scan the table, and later ones search it.
    assert_equal "$(cat addresses addresses | function_at aliases)" "$expected $expected"
}

@test "libc's functions go by their public names, with or without its debug file" {
    objcopy -R .note.gnu.build-id -R .gnu_debuglink "$LIBC" bare 2>/dev/null
    for file in "$LIBC" bare; do
        assert_equal "$(function_at "$file" __libc_malloc cfree __read __libc_start_main)" \
            'malloc free read __libc_start_main'
    done
}

@test "glibc's internal __GI_ aliases lose even to a name with more underscores" {
    debug_file_of "$LIBC" || skip "needs libc6-dbg"
    assert_equal "$(function_at "$LIBC" __GI_____strtod_l_internal)" ____strtod_l_internal
}

@test "a program that was started through its loader names itself" {
    ! grep -q '^UNSPOOL_SANITIZE:STRING=.' "$UNSPOOL_BUILD/CMakeCache.txt" || skip "needs a plain build"
    gcc -g -I"$UNSPOOL_SOURCE/include" -o namer "$FIXTURES/install/namer.c" \
        -L"$UNSPOOL_BUILD" -Wl,-rpath,"$UNSPOOL_BUILD" -lunspool-symbols -lunspool
    loader=$(readelf -lW namer | sed -n 's/.*interpreter: \(.*\)]/\1/p')
    assert_matches "$("$loader" ./namer)" '^main .*namer.c:[0-9]+$'
}

@test "code past a stripped library's one export does not get its name" {
    gcc -O2 -fno-toplevel-reorder -shared -fPIC -o full "$SOURCES/exports.c"
    strip -o stripped full
    llvm-objcopy --strip-sections full sectionless
    for library in stripped sectionless; do
        assert_equal "$(function_at $library "$(address_of full exported)" "$(address_of full body)")" \
            'exported ??'
    done
}

@test "a vDSO function that only jumps lends its name to the body" {
    [[ $(uname -m) == x86_64 ]] || skip "only x86-64's is built so"
    gcc -O2 -shared -fPIC -Wl,-soname,linux-vdso.so.1 -o full "$SOURCES/exports.c"
    strip -o vdso full
    assert_equal "$(function_at vdso "$(address_of full body 1)")" exported
}

@test "MiniDebugInfo names what .dynsym does not" {
    gcc -O2 -shared -fPIC -o full "$SOURCES/exports.c"
    objcopy --only-keep-debug full symbols
    objcopy -S --keep-symbol=body symbols
    xz symbols
    objcopy -S --add-section .gnu_debugdata=symbols.xz full mini
    assert_equal "$(function_at mini "$(address_of full body 1)" "$(address_of full exported)")" \
        'body exported'
}

# assert_stubs_named BINARY: puts is called from main, through the stub that we name after it.
assert_stubs_named() {
    llvm-objdump -d --no-show-raw-insn --disassemble-symbols=main "$1" |
        awk '$2 ~ /^(callq|bl)$/ { print $3; exit }' >stub
    assert_equal "$(function_at "$1" <stub)" puts@plt
}

@test "PLT stubs, as each linker lays them out" {
    gcc -O2 -fcf-protection=full -c "$SOURCES/first.c" "$SOURCES/second.c"
    variants=(bfd 'bfd -Wl,-z,now' gold lld mold)
    [[ $(uname -m) != x86_64 ]] || variants+=('bfd -Wl,-z,ibtplt' 'lld -Wl,-z,force-ibt')
    for variant in "${variants[@]}"; do
        # shellcheck disable=SC2086 # a linker and its flags
        gcc -fuse-ld=$variant -o program first.o second.o 2>/dev/null
        assert_stubs_named program
    done
}

@test "arm64 PLT stubs" {
    echo 'int puts(const char *), other(void); int main(void) { return puts("") + other(); }' >main.c
    for flag in -Wl,-z,now -Wl,-z,pac-plt,-z,force-bti; do
        clang --target=aarch64-linux-gnu -O2 -shared -nostdlib -fuse-ld=lld $flag -o library main.c 2>/dev/null
        assert_stubs_named library
    done
}

@test "every stub that objdump finds in libc, with those of ifuncs named after their function" {
    debug_file_of "$LIBC" || skip "needs libc6-dbg"
    objdump -d -j .plt -j .plt.got "$LIBC" | sed -n 's/^\([0-9a-f]*\) <\(.*@plt\)>:/\1 \2/p' >stubs
    cut -d' ' -f1 stubs | "$UNSPOOL" symbolize -fe "$LIBC" | sed -n '1~2p' | paste stubs - >both
    awk '$2 ~ /ABS/ ? $3 !~ /@plt$/ : $2 != $3 { print; bad = 1 } END { exit bad }' both
    grep -q 'ABS.*strlen@plt' both
}

@test "the lines of a dropped function, left at address 0, never name real code" {
    gcc -g -ffunction-sections -c "$SOURCES/dropped.c"
    for linker in bfd gold lld mold; do
        gcc -fuse-ld=$linker -Wl,--gc-sections -o program dropped.o
        names=$({ echo 0; all_addresses program; } | "$UNSPOOL" symbolize -fpse program | sort -u)
        assert_matches "$names" "main at dropped.c:$(line_of dropped.c kept)"
        refute_matches "$names" "dropped at|:999"
    done
}

@test "folded functions get one function's name and that same function's lines" {
    gcc -g -ffunction-sections -c "$SOURCES/dropped.c"
    for linker in gold lld; do
        gcc -fuse-ld=$linker -Wl,--gc-sections,--icf=all -o program dropped.o
        assert_equal "$(address_of program twin_b)" "$(address_of program twin_written_first)"
        assert_equal "$("$UNSPOOL" symbolize -fpse program twin_b+8)" \
            "twin_written_first at dropped.c:$(line_of dropped.c twin)"
    done
}

@test "a unit inside another's range" {
    gcc -nostdlib -static -o nested "$SOURCES/nested.s"
    assert_equal "$(all_addresses nested | uniq | function_at nested | tr ' ' '\n' | uniq | paste -sd ' ')" \
        'outer_before in_the_inner_unit outer_after'
}

@test "lld segments that share a file page" {
    build program clang -fuse-ld=lld -Wl,-z,noseparate-code
    all_addresses program | agrees_with_llvm program
}

@test "both of Rust's mangling schemes" {
    echo '#![no_std] pub struct Pair<T>(T, T);
          impl Pair<u8> { pub fn first(&self) -> u8 { self.0 } }' >pairs.rs
    PATH=/usr/bin:$PATH
    rustc --crate-type lib --emit obj -o legacy.o pairs.rs
    rustc --crate-type lib --emit obj -C symbol-mangling-version=v0 -o v0.o pairs.rs
    gcc -shared -nostdlib -o pairs legacy.o v0.o
    assert_equal "$(nm -n pairs | awk '/first/ { print $1 }' | function_at pairs)" \
        'pairs::Pair<u8>::first <pairs::Pair<u8>>::first'
}

@test "a name that would demangle to terabytes stays mangled" {
    name=_Z1f1AIiiE
    for level in {0..9} {A..Z}; do
        name+="S_IS${level}_S${level}_E"
    done
    echo "int $name(void) { return 0; }" | gcc -shared -xc -o library -
    assert_equal "$(function_at library "$(address_of library "$name")")" "$name"
}

@test "a stripped Go program has names, lines and inlined calls" {
    command -v go >/dev/null || skip "needs go"
    cat >main.go <<'END'
package main

func inlined(values []int) int { return values[3] }

//go:noinline
func outer(values []int) int { return inlined(values) + 1 }

func main() { println(outer(nil)) }
END
    GOCACHE=$BATS_TEST_TMPDIR/go go build -o full main.go
    strip -o stripped full
    all_addresses full | grep -A100 -x "$(address_of full main.outer)" |
        "$UNSPOOL" symbolize -fipse stripped >answers
    assert_matches "$(<answers)" 'main.inlined at main.go:3. \(inlined by\) main.outer at main.go:6'
}
