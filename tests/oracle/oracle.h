/* The every-instruction oracle: judges a capture at each step of the code between two calls.
 *
 * It sets x86's trap flag, so run it under qemu-user. ORACLE_UNWINDER in the environment names
 * what is judged: unspool (the default), glibc, libunwind or fp.
 */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* The caller passes its own return address, and must not return before oracle_stop. */
void oracle_start(void *return_address);

/* Prints the line "EXACT CUT_SHORT WRONG IN_TRANSIT", in steps. With ORACLE_VERBOSE set, each
 * step that was not exact goes to stderr. */
void oracle_stop(void);

#ifdef __cplusplus
}
#endif
