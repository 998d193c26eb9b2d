// Runs a kernel's threads as fibers, one at a time.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "mock.h"

extern "C" {
Dim threadIdx, blockIdx, blockDim, gridDim;
void switch_to(void** save, void* resume);
}
asm(R"(.text
switch_to: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret)");

namespace {
constexpr size_t STACK_BYTES = 128 << 10;
constexpr unsigned long long POISON = ~0ull;

enum State { READY, AT_EXCHANGE, AT_BARRIER, DONE };
struct Fiber { char* stack; void* top; State state; int site; unsigned mask; unsigned long long offer; };

const Kernel* kernel;
const void* parameter;
void* scheduler;
Fiber* running;
unsigned long long offers[WARP];
// A thread that never waits gives its stack straight to the next.
std::vector<char*> all_stacks, idle_stacks;
Fiber fibers[MOST_THREADS];

void wait_at(State state, int site) {
  running->state = state, running->site = site;
  switch_to(&running->top, scheduler);
}
void fiber_main() { kernel->thread(parameter), wait_at(DONE, 0); }

char* take_stack() {
  if (idle_stacks.empty()) {
    char* low = (char*)mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    all_stacks.push_back(low + STACK_BYTES - all_stacks.size() % 64 * 64);  // in different cache sets
    return all_stacks.back();
  }
  char* stack = idle_stacks.back();
  idle_stacks.pop_back();
  return stack;
}

Dim place(uint64_t at, Dim sizes) {
  if (at < sizes.x) return {unsigned(at), 0, 0};
  return {unsigned(at % sizes.x), unsigned(at / sizes.x % sizes.y), unsigned(at / sizes.x / sizes.y)};
}
uint64_t nth(uint64_t at, uint64_t count) { return mock.backwards ? count - 1 - at : at; }

void resume(Fiber* fiber, int thread) {
  if (!fiber->stack) {
    void** top = (void**)(fiber->stack = take_stack()) - 2;
    *top = (void*)fiber_main, fiber->top = top - 6;
  }
  running = fiber, threadIdx = place(thread, blockDim);
  switch_to(&scheduler, fiber->top);
  if (fiber->state == DONE) idle_stacks.push_back(fiber->stack);
}

// A warp runs ahead until each of its threads is at a barrier, so a missing barrier shows.
void run_warp(Fiber* lanes, int first, int count) {
  for (;;) {
    unsigned exchanging = 0, live = 0;
    for (int i = 0; i < count; i++) {
      int lane = nth(i, count);
      if (lanes[lane].state == READY) resume(lanes + lane, first + lane);
      exchanging |= unsigned(lanes[lane].state == AT_EXCHANGE) << lane;
      live |= unsigned(lanes[lane].state != DONE) << lane;
    }
    if (!exchanging) return;
    bool goes_on = false;
    for (int lane = 0; lane < WARP; lane++) {
      offers[lane] = exchanging >> lane & 1 ? lanes[lane].offer : POISON;
      if (exchanging >> lane & 1 && !(lanes[lane].mask & live & ~exchanging))
        lanes[lane].state = READY, goes_on = true;
    }
    if (!goes_on) abandon("a shuffle that only some lanes reach");
  }
}

void run_block(int count) {
  int warps = (count + WARP - 1) / WARP;
  memset(fibers, 0, count * sizeof(Fiber));
  memset(kernel->shared_start, 0xFF, kernel->shared_stop - kernel->shared_start);
  for (;;) {
    for (int i = 0; i < warps; i++) {
      int first = nth(i, warps) * WARP;
      run_warp(&fibers[first], first, std::min(WARP, count - first));
    }
    Fiber leader = fibers[0];
    for (int i = 0; i < count; i++) {
      if (fibers[i].site != leader.site) abandon("a barrier that only some threads reach");
      fibers[i].state = READY;
    }
    if (leader.state == DONE) return;
  }
}
}  // namespace

void run_grid(const Kernel* function, const void* given, Dim grid, Dim block) {
  kernel = function, parameter = given, gridDim = grid, blockDim = block;
  if (idle_stacks.size() != all_stacks.size()) idle_stacks = all_stacks;  // after a fault
  uint64_t count = uint64_t(grid.x) * grid.y * grid.z;
  for (uint64_t i = 0; i < count; i++) blockIdx = place(nth(i, count), grid), run_block(block.x * block.y * block.z);
}

extern "C" {
void mock_barrier(int site) { wait_at(AT_BARRIER, site); }
const unsigned long long* mock_exchange(unsigned mask, unsigned long long offer) {
  running->mask = mask, running->offer = offer;
  wait_at(AT_EXCHANGE, 0);
  return offers;
}

float ts_half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short ts_float_to_half(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
unsigned short ts_double_to_half(double value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
}
