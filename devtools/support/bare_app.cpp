// A C++ Holoscan app that needs none of Holoscan's headers, so that it builds on any version.
//
// It declares the few functions that it calls. Its one operator is Holoscan's own `start_op()`,
// with `initialize` and `compute` replaced, and takes a block from a BlockMemoryPool in each frame.
// Its arguments are words: "overruns", "forks", "waits" and "quits".
#include <dlfcn.h>
#include <printf.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>
#include <string>
#include <vector>

namespace holoscan {
struct Operator {
  void** slots;
};
struct Executor {
  void *slots, *fragment, *context;
};
struct Fragment {
  const std::shared_ptr<Operator>& start_op();
  Executor& executor();
  alignas(64) char fields[1 << 16];
};
struct Application : Fragment {
  explicit Application(const std::vector<std::string>& arguments);
  void run();
};
}  // namespace holoscan

namespace nvidia::gxf {
enum class MemoryStorageType { kSystem = 2 };
struct Expected {
  bool is_error;
  const char* message;
  unsigned char* value;
};
struct Allocator {
  Expected allocate(uint64_t size, MemoryStorageType type);
  // Holoscan has the first until 3.10, and the second since.
  [[gnu::weak]] Expected free(unsigned char* block);
  [[gnu::weak]] Expected free(unsigned char* block, void* stream);
};
}  // namespace nvidia::gxf

struct TypeId {
  uint64_t high, low;
};
extern "C" {
int GxfEntityFind(void*, const char*, int64_t*);
int GxfComponentTypeId(void*, const char*, TypeId*);
int GxfComponentAdd(void*, int64_t, TypeId, const char*, int64_t*);
int GxfComponentFind(void*, int64_t, TypeId, const char*, int32_t*, int64_t*);
int GxfComponentPointer(void*, int64_t, TypeId, void*);
int GxfParameterSetInt32(void*, int64_t, const char*, int32_t);
int GxfParameterSetInt64(void*, int64_t, const char*, int64_t);
int GxfParameterSetUInt64(void*, int64_t, const char*, uint64_t);
}

namespace {

constexpr size_t kFrames = 30, kFrameSize = 300'000;
std::set<std::string> words;
holoscan::Application* app;
nvidia::gxf::Allocator* pool;
void (*stock_initialize)(void*);

void initialize(void* op) {
  stock_initialize(op);
  void* const context = app->executor().context;
  int64_t entity, component;
  TypeId type;
  GxfEntityFind(context, "<|start|>", &entity);
  GxfComponentTypeId(context, "nvidia::gxf::CountSchedulingTerm", &type);
  GxfComponentFind(context, entity, type, nullptr, nullptr, &component);
  GxfParameterSetInt64(context, component, "count", words.count("waits") ? INT32_MAX : kFrames);
  GxfComponentTypeId(context, "nvidia::gxf::BlockMemoryPool", &type);
  GxfComponentAdd(context, entity, type, "frames", &component);
  GxfParameterSetInt32(context, component, "storage_type", 2);
  GxfParameterSetUInt64(context, component, "block_size", 4 << 20);
  GxfParameterSetUInt64(context, component, "num_blocks", 8);
  GxfComponentPointer(context, component, type, &pool);
}

void compute(void*) {
  static int number = 0;
  const auto block = pool->allocate(kFrameSize, nvidia::gxf::MemoryStorageType::kSystem);
  if (block.is_error) return void(puts("no memory"));
  memset(block.value, ++number, kFrameSize + words.count("overruns"));
  printf("frame %d\n", block.value[kFrameSize - 1]);
  const bool takes_a_stream = dlsym(RTLD_DEFAULT, "_ZN6nvidia3gxf9Allocator4freeEPhPv");
  takes_a_stream ? pool->free(block.value, nullptr) : pool->free(block.value);
  if (!words.count("waits")) return;
  fflush(stdout);
  usleep(20'000);
}

void replace_methods(holoscan::Operator& op) {
  constexpr size_t kPrefixWords = 2, kMostSlots = 48;
  static void* table[kPrefixWords + kMostSlots];
  memcpy(table, op.slots - kPrefixWords, sizeof table);
  for (void*& slot : table) {
    Dl_info info{};
    const std::string name = dladdr(slot, &info) && info.dli_sname ? info.dli_sname : "";
    if (name == "_ZN8holoscan8Operator10initializeEv" && !stock_initialize) {
      stock_initialize = reinterpret_cast<void (*)(void*)>(slot);
      slot = reinterpret_cast<void*>(initialize);
    }
    if (name.find("_ZN8holoscan8Operator7computeE") == 0) slot = reinterpret_cast<void*>(compute);
  }
  op.slots = table + kPrefixWords;
}

// What an embedded Python could have changed.
void print_the_state_of_the_process() {
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) {
    struct sigaction action;
    sigaction(number, nullptr, &action);
    printf("signal %d: %d\n", number, action.sa_handler == SIG_DFL);
  }
  // glibc numbers the types that have been added to printf, and any of those slows it.
  printf("printf's next type: %d\n", register_printf_type(nullptr));
  const char* const threads = getenv("OPENBLAS_NUM_THREADS");
  printf("%s %s\n", setlocale(LC_ALL, nullptr), threads ? threads : "unset");
}

}  // namespace

extern "C" int bare_app(int count, char** arguments) {
  words = {arguments + 1, arguments + count};
  print_the_state_of_the_process();
  fflush(stdout);
  if (int status = 0; words.count("forks") && fork() && wait(&status)) return WEXITSTATUS(status);
  app = new holoscan::Application({"app", "app"});
  replace_methods(*app->start_op());
  app->run();
  fflush(stdout);
  if (words.count("quits")) quick_exit(7);
  return 0;
}

int main(int count, char** arguments) { return bare_app(count, arguments); }
