#!/usr/bin/env bats
# The systemd unit, under real systemd and Debian's kernel with its own sysctls, in a qemu guest.

load ../support/common
load ../support/guest

# Makes systemd the guest's first process. It starts the agent, then the script, and nothing else.
add_systemd() {
    local root=$GUEST/root units=$GUEST/root/etc/systemd/system library
    mkdir -p "$units" "$root"/{etc/default,run,var,usr/lib}
    for library in /usr/lib/x86_64-linux-gnu/systemd/libsystemd-{core,shared}-*.so; do
        cp "$library" "$root/lib/"
    done
    for library in "$root"/lib/libsystemd-*.so; do
        guest_add_libraries "$library"
    done
    guest_add /lib/systemd/systemd /bin/systemd-sysusers
    cp "$UNSPOOL_SOURCE/packaging/systemd/unspool.sysusers" "$root/etc/"
    echo 'ID=debian' >"$root/etc/os-release"
    echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
    echo 'UNSPOOL_OPTIONS=--interval 1s --label role=api' >"$root/etc/default/unspool-agent"
    sed 's|@CMAKE_INSTALL_FULL_BINDIR@|/bin|; s|^Restart=.*|StandardError=file:/out/said|' \
        "$UNSPOOL_SOURCE/packaging/systemd/unspool-agent.service.in" >"$units/unspool-agent.service"
    printf '[Unit]\nDefaultDependencies=no\n' | tee "$units"/{sysinit,basic}.target >/dev/null
    printf '[Unit]\nWants=unspool-agent.service script.service\n' >"$units/default.target"
    printf '[Service]\nStandardOutput=null\nExecStart=/bin/sh /run-script\n' >"$units/script.service"
    sed -n '/^cd \/out/,$p' "$root/init" >"$root/run-script"
    sed -i '/^cd \/out/,$d' "$root/init"
    printf '%s\n' 'systemd-sysusers /etc/unspool.sysusers' 'exec systemd' >>"$root/init"
}

@test "the service profiles other users' programs, without root or CAP_SYS_ADMIN" {
    [[ $(uname -m) == x86_64 ]] || skip "needs x86-64"
    command -v qemu-system-x86_64 >/dev/null || skip "needs qemu-system-x86"
    compgen -G '/usr/lib/x86_64-linux-gnu/systemd/libsystemd-core-*' >/dev/null || skip "needs systemd"
    ! grep -qaE '__[atm]san_init' "$UNSPOOL" || skip "a sanitizer's build is too large for the guest"
    cd "$BATS_TEST_TMPDIR"
    cc -O2 -fomit-frame-pointer -o busy "$FIXTURES/store/busy.c"
    strip --strip-debug -o unspool "$UNSPOOL"
    guest_new "$PWD/guest"
    guest_add unspool busy
    add_systemd
    guest_run <<'END'
mkdir -m 700 /private && cp /bin/busy /private/
/private/busy &
until readlink /proc/$!/exe | grep -q private; do :; done
rm /private/busy
while [ ! -s said ] || pidof unspool >/dev/null; do
    sleep 1
    grep -qs sampling said && unspool query -l role=api -o - >folded 2>/dev/null
    grep -qs 'serve;parse' folded && grep -q 'do_syscall_64' folded && break
done
cat /proc/$(pidof unspool)/task/*/status >status
cat /proc/sys/kernel/perf_event_paranoid >paranoid
stat -c '%U %a %n' /var/lib/unspool /var/lib/unspool/profiles.db /run/unspool/agent.prom >modes
END
    cd guest/out
    cat said log
    assert_equal "$(<paranoid)" 3
    assert_matches "$(<folded)" $'(^|\n)busy;_start;[^\n]*;main;serve;parse '
    assert_matches "$(<folded)" 'do_syscall_64_\[k\]'
    refute_matches "$(<status)" $'Uid:\t0'
    assert_equal "$(awk '/^CapPrm/ { print $2 }' status | sort -u)" 000001c400080004
    assert_equal "$(<modes)" "$(printf 'unspool %s\n' '700 /var/lib/unspool' \
        '600 /var/lib/unspool/profiles.db' '644 /run/unspool/agent.prom')"
}
