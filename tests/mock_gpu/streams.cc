// Streams, events and graphs. Work waits in its stream until something waits for it.
//
// A fault is reported by the next wait. Unlike a real one, it does not spoil the context.
#include <setjmp.h>
#include <signal.h>

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "mock.h"

namespace {
constexpr size_t MOST_QUEUED = 2048;
constexpr int SIGNALS[] = {SIGSEGV, SIGILL, SIGFPE};

struct Stream;
struct Event { Stream* stream; uint64_t position; };
struct Item { const char* name; int64_t* counter; std::shared_ptr<Work> work; Event awaited; };
using Graph = std::vector<Item>;
struct Stream { int gpu; std::deque<Item> items; uint64_t done; Graph* capture; };

Stream default_streams[GPUS] = {{0}, {1}};
std::set<Stream*> streams = {default_streams, default_streams + 1};
std::string fault;
const char* abandoned_for;
thread_local Stream* working;
sigjmp_buf escape;
struct sigaction their_actions[3];

// The handles 0, 1 and 2 are the default streams.
Stream* stream_of(void* handle) { return uintptr_t(handle) <= 2 ? default_streams + current_gpu() : (Stream*)handle; }

void restore_signals() {
  for (int i = 0; i < 3; i++) sigaction(SIGNALS[i], their_actions + i, nullptr);
}

void on_signal(int number, siginfo_t* info, void*) {
  if (!working) return restore_signals();
  if (number == SIGSEGV && open_memory(info->si_addr, working->gpu)) return;
  abandon(number == SIGILL   ? "a misaligned access"
          : number == SIGFPE ? "an integer division by zero"
                             : "an access outside its GPU's memory");
}

void run_item(Stream* stream, const Item& item) {
  working = stream;
  if (!sigsetjmp(escape, 0)) (*item.work)();
  else if (fault.empty()) fault = std::string(item.name) + " made " + abandoned_for;
  working = nullptr;
}

void run_to(Event event) {
  for (Stream* stream = event.stream; stream && stream->done < event.position; stream->done++) {
    Item& item = stream->items.front();
    item.work ? run_item(stream, item) : run_to(item.awaited);
    stream->items.pop_front();
  }
}

Event end_of(Stream* stream) { return {stream, stream->done + stream->items.size()}; }

void reach(Event event) {
  if (!event.stream || event.stream->done >= event.position) return;
  struct sigaction ours = {};
  ours.sa_sigaction = on_signal, ours.sa_flags = SA_NODEFER | SA_SIGINFO;
  for (int i = 0; i < 3; i++) sigaction(SIGNALS[i], &ours, their_actions + i);
  run_to(event);
  restore_signals();
  if (!close_memory() && fault.empty()) fault = "a kernel made a write past the end of an allocation";
}

int waited() {
  mock.waits++;
  int status = fault.empty() ? OK : fail(FAULT, fault);
  fault.clear();
  return status;
}

int submit(void* handle, const Item& item) {
  Stream* stream = stream_of(handle);
  if (!streams.count(stream) || stream->gpu != current_gpu()) return fail(INVALID_HANDLE, "no stream of this context");
  if (stream->capture) return stream->capture->push_back(item), OK;
  if (item.counter) ++*item.counter;
  mock.launches += item.counter == &mock.library_calls;
  stream->items.push_back(item);
  if (stream->items.size() > MOST_QUEUED) reach(end_of(stream));
  return OK;
}
}  // namespace

void abandon(const char* why) { abandoned_for = why, siglongjmp(escape, 1); }

int enqueue(void* stream, const char* name, int64_t* counter, Work work) {
  return submit(stream, {name, counter, std::make_shared<Work>(std::move(work))});
}

int enqueue_library_call(void* stream, const char* name, Work work) {
  IN_CONTEXT;
  return enqueue(stream, name, &mock.library_calls, [=] { if (!mock.dry) work(); });
}

void finish_all() {
  for (Stream* stream : streams) reach(end_of(stream));
}

bool is_capturing(void* stream) { return stream_of(stream)->capture; }

extern "C" {
int cuStreamCreate(Stream** stream, unsigned) { IN_CONTEXT; return streams.insert(*stream = new Stream{current_gpu()}), OK; }
int cuStreamDestroy_v2(Stream* stream) { LOCKED; return reach(end_of(stream)), streams.erase(stream), OK; }
int cuStreamSynchronize(void* stream) {
  IN_CONTEXT;
  if (is_capturing(stream)) return fail(CAPTURE_UNSUPPORTED, "a wait for a stream that is being captured");
  return reach(end_of(stream_of(stream))), waited();
}
int cuCtxSynchronize() { IN_CONTEXT; return finish_all(), waited(); }

int cuEventCreate(Event** event, unsigned) { IN_CONTEXT; return *event = new Event{}, OK; }
int cuEventDestroy_v2(Event* event) { return delete event, OK; }
int cuEventRecord(Event* event, void* stream) { IN_CONTEXT; return *event = end_of(stream_of(stream)), OK; }
int cuEventSynchronize(Event* event) { LOCKED; return reach(*event), waited(); }
int cuStreamWaitEvent(void* stream, Event* event, unsigned) { IN_CONTEXT; return submit(stream, {"a wait", nullptr, nullptr, *event}); }

int cuStreamIsCapturing(void* stream, int* status) { IN_CONTEXT; return *status = is_capturing(stream), OK; }
int cuStreamBeginCapture_v2(void* stream, int) {
  IN_CONTEXT;
  if (uintptr_t(stream) < 2 || is_capturing(stream)) return fail(CAPTURE_UNSUPPORTED, "this stream cannot be captured");
  return stream_of(stream)->capture = new Graph, OK;
}
int cuStreamEndCapture(void* stream, Graph** graph) {
  IN_CONTEXT;
  *graph = stream_of(stream)->capture, stream_of(stream)->capture = nullptr;
  return *graph ? OK : fail(INVALID_VALUE, "this stream is not being captured");
}
int cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long) { return *instance = new Graph(*graph), OK; }
int cuGraphDestroy(Graph* graph) { return delete graph, OK; }
int cuGraphExecDestroy(Graph* instance) { return delete instance, OK; }
int cuGraphLaunch(Graph* instance, void* stream) {
  IN_CONTEXT;
  mock.graph_launches++;
  for (const Item& item : *instance)
    if (int status = submit(stream, item)) return status;
  return OK;
}
}
