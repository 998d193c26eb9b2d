// What the parts of the mock share.
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

#include "launch.h"

enum {
  OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500, FAULT = 700, CAPTURE_UNSUPPORTED = 900,
};
constexpr int GPUS = 2, WARP = 32, MOST_THREADS = 1024;

// `Gpu` in __init__.py says what each means.
struct Controls {
  int64_t launches, library_calls, graph_launches, waits, uploads, downloads, copies, allocations;
  int64_t held_bytes, peak_bytes, total_bytes, processors, backwards, dry, refuses_libraries;
};
extern "C" Controls mock;

using Work = std::function<void()>;
extern std::recursive_mutex driver_lock;
#define LOCKED std::lock_guard<std::recursive_mutex> locked(driver_lock)
#define IN_CONTEXT LOCKED; if (current_gpu() < 0) return fail(INVALID_CONTEXT, "no context is current")

int current_gpu();
int fail(int code, const std::string& why);

// streams.cc. Work runs as late as it may, and `counter` counts each time that it is submitted.
int enqueue(void* stream, const char* name, int64_t* counter, Work work);
int enqueue_library_call(void* stream, const char* name, Work work);
void finish_all();
bool is_capturing(void* stream);
[[noreturn]] void abandon(const char* why);  // ends the work that is running, as a fault

// memory.cc. Device memory is mapped only while work runs, so the host faults if it touches any.
bool open_memory(const void* address, int gpu);
bool close_memory();  // false if something wrote just past the end of an allocation
bool is_on_device(const void* address, size_t bytes);
bool is_host_address(uint64_t word);

// threads.cc
void run_grid(const Kernel* kernel, const void* parameter, Dim grid, Dim block);
