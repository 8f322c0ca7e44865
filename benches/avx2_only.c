/* Hides AVX-512, AMX and AVX-VNNI from a program, so that it picks its AVX2 code.
 *
 *     cc -O2 -shared -fPIC -o avx2_only.so avx2_only.c
 *
 * Linux can make the CPUID instruction fault in one process. This library turns that on when it
 * is preloaded, and answers each fault itself. avx2.sh builds and preloads it.
 */
#if !defined(__linux__) || !defined(__x86_64__)
#error "CPUID faulting needs Linux on x86-64."
#endif

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define BIT(n) (1u << (n))

typedef int (*sigaction_fn)(int, const struct sigaction *, struct sigaction *);

/* What the program asked to happen on a real segmentation fault. */
static struct sigaction theirs;

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    static sigaction_fn real;
    if (!real) real = (sigaction_fn)dlsym(RTLD_NEXT, "sigaction");
    return real(number, action, old);
}

/* A program's own handler would replace ours and die of the next CPUID, so it is only noted. */
int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (number != SIGSEGV) return real_sigaction(number, action, old);
    struct sigaction before = theirs;
    if (action) theirs = *action;
    if (old) *old = before;
    return 0;
}

static long allow_cpuid(long allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void on_fault(int number, siginfo_t *info, void *context) {
    greg_t *reg = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)reg[REG_RIP];
    if (info->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        real_sigaction(number, &theirs, NULL);
        /* A real fault comes again on return, but a signal that was sent does not. */
        if (info->si_code <= 0) raise(number);
        return;
    }
    unsigned leaf = reg[REG_RAX], subleaf = reg[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) {
        /* AVX-512 F, DQ, IFMA, PF, ER, CD, BW, VL */
        b &= ~(BIT(16) | BIT(17) | BIT(21) | BIT(26) | BIT(27) | BIT(28) | BIT(30) | BIT(31));
        /* AVX-512 VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ */
        c &= ~(BIT(1) | BIT(6) | BIT(11) | BIT(12) | BIT(14));
        /* AVX-512 4VNNIW, 4FMAPS, VP2INTERSECT, FP16; AMX BF16, TILE, INT8 */
        d &= ~(BIT(2) | BIT(3) | BIT(8) | BIT(23) | BIT(22) | BIT(24) | BIT(25));
    } else if (leaf == 7 && subleaf == 1) {
        /* AVX-VNNI, AVX-512 BF16, AMX FP16, AVX-IFMA */
        a &= ~(BIT(4) | BIT(5) | BIT(21) | BIT(23));
        /* AVX-VNNI INT8 and INT16, AMX COMPLEX, AVX10 */
        d &= ~(BIT(4) | BIT(10) | BIT(8) | BIT(19));
    }
    reg[REG_RAX] = a, reg[REG_RBX] = b, reg[REG_RCX] = c, reg[REG_RDX] = d;
    reg[REG_RIP] += 2;
}

static void refuse(const char *why) {
    dprintf(STDERR_FILENO, "avx2_only: %s\n", why);
    _exit(125);
}

/* Threads and forks inherit the faulting. An exec ends it, and then this runs again. */
__attribute__((constructor)) static void start(void) {
    struct sigaction ours = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (real_sigaction(SIGSEGV, &ours, &theirs)) refuse("cannot handle SIGSEGV");
    if (allow_cpuid(0)) refuse("this processor or kernel has no CPUID faulting");
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    if (b & bit_AVX512F) refuse("CPUID faulting was accepted, but has no effect");
    if (!(b & bit_AVX2)) refuse("this processor has no AVX2");
}
