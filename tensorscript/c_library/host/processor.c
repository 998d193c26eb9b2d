// What the processor has and the system supports, by LLVM's names. An unknown one is missing.

#include <string.h>

#include "host.h"

#ifdef __x86_64__
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
// The registers that the system must save on a switch of threads.
enum { XMM = 0, YMM = 0x06, ZMM = 0xE6 };
enum { SAVES_REGISTERS_BIT = 27 };

static const struct {
    const char *name;
    unsigned leaf, word, bit, saved, subleaf;
} FEATURES[] = {
    {"sse2", 1, EDX, 26, XMM, 0},         {"sse3", 1, ECX, 0, XMM, 0},
    {"ssse3", 1, ECX, 9, XMM, 0},         {"fma", 1, ECX, 12, YMM, 0},
    {"cx16", 1, ECX, 13, XMM, 0},         {"sse4.1", 1, ECX, 19, XMM, 0},
    {"sse4.2", 1, ECX, 20, XMM, 0},       {"movbe", 1, ECX, 22, XMM, 0},
    {"popcnt", 1, ECX, 23, XMM, 0},       {"xsave", 1, ECX, 26, XMM, 0},
    {"avx", 1, ECX, 28, YMM, 0},          {"f16c", 1, ECX, 29, YMM, 0},
    {"bmi", 7, EBX, 3, XMM, 0},           {"avx2", 7, EBX, 5, YMM, 0},
    {"bmi2", 7, EBX, 8, XMM, 0},          {"avx512f", 7, EBX, 16, ZMM, 0},
    {"avx512dq", 7, EBX, 17, ZMM, 0},     {"avx512cd", 7, EBX, 28, ZMM, 0},
    {"avx512bw", 7, EBX, 30, ZMM, 0},     {"avx512vl", 7, EBX, 31, ZMM, 0},
    {"sahf", 0x80000001, ECX, 0, XMM, 0}, {"lzcnt", 0x80000001, ECX, 5, XMM, 0},
    {"avx512vnni", 7, ECX, 11, ZMM, 0},   {"avx512bf16", 7, EAX, 5, ZMM, 1},
};

static bool has_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) &&
           words[word] >> bit & 1;
}

static unsigned saved_registers(void) {
    unsigned low = 0, high;
    if (has_bit(1, 0, ECX, SAVES_REGISTERS_BIT))
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

bool processor_has(const char *feature) {
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (!strcmp(feature, FEATURES[i].name))
            return has_bit(FEATURES[i].leaf, FEATURES[i].subleaf, FEATURES[i].word,
                           FEATURES[i].bit) &&
                   (saved_registers() & FEATURES[i].saved) == FEATURES[i].saved;
    return false;
}

#else
#include <sys/auxv.h>

bool processor_has(const char *feature) {
    if (!strcmp(feature, "dotprod")) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    return !strcmp(feature, "neon");
}

#endif
