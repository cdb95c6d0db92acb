/* What follows the system call in glibc's clone and clone3, which have no CFI there. The parent has
 * only its return address on the stack, and the child, whose rax is 0, has no caller. eBPF compiles
 * this file too.
 */
#pragma once

/* test %rax, %rax; jl error; je child; ret */
#define X86_AFTER_CLONE "\x48\x85\xc0\x7c.\x74\x01\xc3"

enum { X86_AFTER_CLONE_SIZE = 8, X86_AFTER_CLONE_WILDCARD = 4 };
