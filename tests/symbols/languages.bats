#!/usr/bin/env bats
# Distinct functions have distinct names, in each language.

# shellcheck source=tests/symbols/common.bash
source "$BATS_TEST_DIRNAME/common.bash"

need() {
    command -v "$1" >/dev/null || skip "needs $1"
}

# functions BINARY: each name that any of its addresses has.
functions() {
    describe "$1" | jq -r '.frames[].function // empty' | sort -u
}

# demangled NAME: what we call a function that has this symbol.
demangled() {
    printf '.type "%s", @function\n"%s": nop\n' "$1" "$1" | gcc -shared -nostdlib -xassembler - -o one.so
    "$UNSPOOL" symbolize -Cf -e one.so "$(nm one.so | sed -n 's/ t .*//p')" | head -1
}

@test "D's methods are named as c++filt names them, from DWARF and from symbols" {
    need ldc2
    cat >shop.d <<'END'
module shop;
struct Cart { int total() { return 1; } }
struct Order { int total(T)(T tax) { return tax; } }
extern (C) int main() { Cart c; Order o; return c.total() + o.total(2) - 3; }
END
    for flag in -g -O0; do
        ldc2 $flag -betterC shop.d -of=app
        assert_equal "$(functions app | grep total)" \
            "$(nm -j app | grep total | c++filt -s dlang | sort)"
    done
    assert_matches "$(functions app)" 'shop.Cart.total\(\).*shop.Order.total!\(int\)'
}

@test "Ada's names are demangled, and C's that look like them are not" {
    need gnatmake
    cat >shop.adb <<'END'
procedure Shop is
   procedure Pay (Amount : Integer) is null;
   procedure Pay (Amount : Boolean) is null;
   procedure Run is begin Pay (1); Pay (True); end Run;
begin
   Run;
end Shop;
END
    gnatmake -q -g shop.adb || skip "needs a working GNAT"
    functions shop | grep -qx shop.run
    assert_equal "$(demangled shop__run)" shop__run
}

@test "a name in a scheme that we can't read is kept whole" {
    need gfortran
    for module in cart bill; do
        printf 'module %s\ncontains\nsubroutine total()\nend subroutine\nend module\n' $module
    done >shop.f90
    gfortran -g -shared -fPIC shop.f90 -o shop.so
    assert_equal "$(functions shop.so | grep total | xargs)" '__bill_MOD_total __cart_MOD_total'
}

@test "OCaml's and Java's names are demangled, and others that start alike are not" {
    local name plain
    while IFS='|' read -r name plain; do
        assert_equal "$(demangled "$name")" "${plain:-$name}"
    done <<'END'
camlShop__Cart__total_81|Shop.Cart.total_81
camlShop.total_81|Shop.total_81
camlShop__$3e$3e$3d_90|Shop.>>=_90
caml_alloc_small
camlCase
Lshop/Cart;total([[ILjava/lang/String;Z)J|shop.Cart.total(int[][], java.lang.String, boolean)
Lshop/Cart;<init>()V|shop.Cart.<init>()
Lshop/Cart;total(Q)V
Lshop/Cart;total(I
_GLOBAL__I_shop|global constructors keyed to shop
_Dmain|D main
_DYNAMIC_thing
END
}

@test "a D name that stands for terabytes stays mangled" {
    # Each type is a pair of the one before it.
    local name=_D1f1gFHii
    name+=HQeQg
    for _ in {1..60}; do
        name+=HQgQi
    done
    assert_equal "$(demangled "${name}Zv")" "${name}Zv"
    assert_matches "$(demangled _D1f1gFHiiHQeQgHQgQiZv)" '^f.g\(int\[int\], int\[int\]\[int\[int\]\], '
}

@test "gcc's inlined lambdas, unexported members and coroutine parts are told apart" {
    for flag in -gdwarf-4 -flto -gsplit-dwarf; do
        g++ -std=c++20 -g -O2 $flag "$SOURCES/members.cc" -o members
        run -0 functions members
        assert_matches "$output" "\{lambda at members.cc:$(line_of members.cc add):[0-9]+\}::operator\(\)"
        assert_matches "$output" "\{lambda at members.cc:$(line_of members.cc triple):[0-9]+\}::operator\(\)"
        assert_matches "$output" 'Reader::run.*Writer::run'
        assert_matches "$output" 'shop::pay\(int\) \[clone .actor\]'
        refute_matches "$output" $'(^|\n)(_Z|operator\(\)|run\n)'
    done
}

@test "inlined lambdas are told apart by line tables alone" {
    for compiler in g++ clang++; do
        $compiler -std=c++20 -g1 -O2 "$SOURCES/members.cc" -o members
        run -0 functions members
        for lambda in add triple; do
            assert_matches "$output" "\{at members.cc:$(line_of members.cc $lambda)\}::operator\(\)"
        done
    done
}
