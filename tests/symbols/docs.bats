# The examples in docs/symbols.md.
load common

# example LANGUAGE: the page's block of that kind.
example() {
    sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{//!p}" "$UNSPOOL_SOURCE/docs/symbols.md"
}

@test "the command's example" {
    build server gcc
    all_addresses server | "$UNSPOOL" symbolize -fips -e ./server | sed 's/ (discriminator.*//' >answers
    [[ $(<answers) == *"$(example console | tail -n +2)"* ]]
}

@test "the JSON example" {
    echo 'namespace space { int twice(int x) { return 2 * x; } }' >a.cc
    g++ -g -shared -fdebug-prefix-map="$PWD=/src" -o library a.cc
    assert_equal "$("$UNSPOOL" symbolize --json -e library space::twice | jq -c .frames)" \
        "$(example json | jq -c .frames)"
}

@test "the library's example" {
    ! grep -q '^UNSPOOL_SANITIZE:STRING=.' "$UNSPOOL_BUILD/CMakeCache.txt" || skip "needs a plain build"
    build server gcc
    cat >example.c <<END
#include <stdio.h>
#include <unspool.h>
#include <unspool/symbols.h>

int main(void)
{
    void *frames[1];
    uint64_t addresses[] = {$(address_of server first)};
    size_t count = unspool_backtrace(frames, 1);
$(example c)
}
END
    gcc -g -Wall -I"$UNSPOOL_SOURCE/include" -o example example.c \
        -L"$UNSPOOL_BUILD" -Wl,-rpath,"$UNSPOOL_BUILD" -lunspool-symbols -lunspool
    assert_matches "$(./example)" $'^main .*/example.c:9\nfirst .*/first.c:[0-9]+$'
}
