// Device memory, pinned memory, and copies. New memory holds NaN and ends at a guard page.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "mock.h"

namespace {
constexpr size_t PAGE = 4096, ALIGNMENT = 256, ARENA_BYTES = size_t(1) << 42;
constexpr int PINNED = -1, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocation { char* start; size_t bytes, mapped; int gpu; bool is_open, is_filled; };
std::map<char*, Allocation> allocations;  // by their first page
std::vector<char*> opened;
// No address is used twice, so a stale one faults.
char *arena = (char*)mmap(0, ARENA_BYTES, PROT_NONE, PRIVATE, -1, 0), *unused = arena + PAGE;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::pair<char* const, Allocation>* holding(const void* address) {
  auto found = allocations.upper_bound((char*)address);
  if (found == allocations.begin()) return nullptr;
  --found;
  return address < found->first + found->second.mapped ? &*found : nullptr;
}

bool is_pinned(const void* address) {
  auto found = holding(address);
  return found && found->second.gpu == PINNED;
}

bool has_clean_end(char* pages, const Allocation& it) {
  return std::all_of(it.start + it.bytes, pages + it.mapped, [](char byte) { return byte == char(0xFF); });
}

int allocate(void** address, size_t bytes, int gpu) {
  if (!bytes) return fail(INVALID_VALUE, "an allocation of no bytes");
  if (gpu != PINNED) {
    if (bytes > size_t(mock.total_bytes - mock.held_bytes)) finish_all();
    if (bytes > size_t(mock.total_bytes - mock.held_bytes)) return fail(OUT_OF_MEMORY, "out of memory");
    mock.allocations++, mock.peak_bytes = std::max(mock.peak_bytes, mock.held_bytes += bytes);
  }
  size_t mapped = round_up(bytes, PAGE);
  *address = unused + mapped - round_up(bytes, ALIGNMENT);
  allocations[unused] = {(char*)*address, bytes, mapped, gpu};
  if (gpu == PINNED) mprotect(unused, mapped, PROT_READ | PROT_WRITE), memset(unused, 0xFF, mapped);
  unused += mapped + PAGE;
  return OK;
}

bool starts_allocation(void* address) {
  auto found = holding(address);
  return found && found->second.start == address;
}

void release(void* address) {
  if (!starts_allocation(address)) abandon("a second free of the same memory");
  auto [pages, it] = *holding(address);
  bool is_clean = !it.is_open || has_clean_end(pages, it);
  mmap(pages, it.mapped, PROT_NONE, PRIVATE | MAP_FIXED, -1, 0);
  if (it.gpu != PINNED) mock.held_bytes -= it.bytes;
  allocations.erase(pages);
  if (!is_clean) abandon("a write past the end of an allocation");
}

int enqueue_copy(void* stream, int64_t* counter, void* to, const void* from, size_t bytes) {
  return enqueue(stream, "a copy", counter, [=] { if (!mock.dry) memmove(to, from, bytes); });
}
}  // namespace

bool open_memory(const void* address, int gpu) {
  auto found = holding(address);
  if (!found || found->second.is_open || found->second.gpu != gpu) return false;
  auto& [pages, it] = *found;
  mprotect(pages, it.mapped, PROT_READ | PROT_WRITE);
  if (!it.is_filled) memset(pages, 0xFF, it.mapped);
  opened.push_back(pages);
  return it.is_open = it.is_filled = true;
}

bool close_memory() {
  bool is_clean = true;
  for (char* pages : opened)
    if (auto found = holding(pages)) {
      Allocation& it = found->second;
      if (!has_clean_end(pages, it)) is_clean = false, memset(it.start + it.bytes, 0xFF, pages + it.mapped - it.start - it.bytes);
      mprotect(pages, it.mapped, PROT_NONE), it.is_open = false;
    }
  opened.clear();
  return is_clean;
}

bool is_on_device(const void* address, size_t bytes) {
  auto found = holding(address);
  return found && address >= found->second.start && (char*)address + bytes <= found->second.start + found->second.bytes;
}

bool is_host_address(uint64_t word) {
  unsigned char resident;
  bool is_plausible = word >> 44 && !(word >> 47) && word - uint64_t(arena) >= ARENA_BYTES;
  return is_plausible && !mincore((void*)(word & -PAGE), 1, &resident);
}

extern "C" {
int cuMemAlloc_v2(void** address, size_t bytes) { IN_CONTEXT; return allocate(address, bytes, current_gpu()); }
int cuMemAllocAsync(void** address, size_t bytes, void* stream) {
  IN_CONTEXT;
  return is_capturing(stream) ? fail(CAPTURE_UNSUPPORTED, "the mock's graphs allocate nothing") : cuMemAlloc_v2(address, bytes);
}
int cuMemHostAlloc(void** address, size_t bytes, unsigned) { IN_CONTEXT; return allocate(address, bytes, PINNED); }
int cuMemFreeAsync(void* address, void* stream) {
  IN_CONTEXT;
  if (!starts_allocation(address)) return fail(INVALID_VALUE, "no allocation starts there");
  return enqueue(stream, "a free", nullptr, [=] { release(address); });
}
int cuMemFree_v2(void* address) {
  IN_CONTEXT;
  finish_all();
  int status = cuMemFreeAsync(address, nullptr);
  finish_all();
  return status;
}
int cuMemFreeHost(void* address) { return cuMemFree_v2(address); }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *total = mock.total_bytes, *free = *total - mock.held_bytes, OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = mock.total_bytes, OK; }

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  if (!bytes) return OK;
  if (!is_on_device(to, bytes)) return fail(INVALID_VALUE, "an upload to what is not device memory");
  if (is_pinned(from)) return enqueue_copy(stream, &mock.uploads, to, from, bytes);
  if (holding(from)) return fail(INVALID_VALUE, "an upload from device memory");
  std::string staged((const char*)from, mock.dry ? 0 : bytes);
  return enqueue(stream, "an upload", &mock.uploads, [to, staged = std::move(staged)] { staged.copy((char*)to, staged.size()); });
}
// A real driver waits here if the host's memory is pageable, but does not promise to.
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  if (!bytes) return OK;
  if (!is_on_device(from, bytes) || (holding(to) && !is_pinned(to)))
    return fail(INVALID_VALUE, "a download that is not from device memory to the host's");
  return enqueue_copy(stream, &mock.downloads, to, from, bytes);
}
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  if (!bytes) return OK;
  if (!is_on_device(from, bytes) || !is_on_device(to, bytes)) return fail(INVALID_VALUE, "a copy outside device memory");
  return enqueue_copy(stream, &mock.copies, to, from, bytes);
}
int cuMemsetD8Async(void* to, unsigned char byte, size_t bytes, void* stream) {
  IN_CONTEXT;
  if (!bytes) return OK;
  if (!is_on_device(to, bytes)) return fail(INVALID_VALUE, "a fill outside device memory");
  return enqueue(stream, "a fill", &mock.copies, [=] { if (!mock.dry) memset(to, byte, bytes); });
}
}
