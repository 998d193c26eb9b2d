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
    unsigned leaf, word, bit, saved;
} FEATURES[] = {
    {"sse2", 1, EDX, 26, XMM},         {"sse3", 1, ECX, 0, XMM},
    {"ssse3", 1, ECX, 9, XMM},         {"fma", 1, ECX, 12, YMM},
    {"cx16", 1, ECX, 13, XMM},         {"sse4.1", 1, ECX, 19, XMM},
    {"sse4.2", 1, ECX, 20, XMM},       {"movbe", 1, ECX, 22, XMM},
    {"popcnt", 1, ECX, 23, XMM},       {"xsave", 1, ECX, 26, XMM},
    {"avx", 1, ECX, 28, YMM},          {"f16c", 1, ECX, 29, YMM},
    {"bmi", 7, EBX, 3, XMM},           {"avx2", 7, EBX, 5, YMM},
    {"bmi2", 7, EBX, 8, XMM},          {"avx512f", 7, EBX, 16, ZMM},
    {"avx512dq", 7, EBX, 17, ZMM},     {"avx512cd", 7, EBX, 28, ZMM},
    {"avx512bw", 7, EBX, 30, ZMM},     {"avx512vl", 7, EBX, 31, ZMM},
    {"sahf", 0x80000001, ECX, 0, XMM}, {"lzcnt", 0x80000001, ECX, 5, XMM},
};

static bool has_bit(unsigned leaf, unsigned word, unsigned bit) {
    unsigned words[4];
    return __get_cpuid_count(leaf, 0, words, words + 1, words + 2, words + 3) &&
           words[word] >> bit & 1;
}

static unsigned saved_registers(void) {
    unsigned low = 0, high;
    if (has_bit(1, ECX, SAVES_REGISTERS_BIT))
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

bool processor_has(const char *feature) {
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (!strcmp(feature, FEATURES[i].name))
            return has_bit(FEATURES[i].leaf, FEATURES[i].word, FEATURES[i].bit) &&
                   (saved_registers() & FEATURES[i].saved) == FEATURES[i].saved;
    return false;
}

#else

bool processor_has(const char *feature) { return !strcmp(feature, "neon"); }

#endif
