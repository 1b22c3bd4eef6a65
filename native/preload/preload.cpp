// The library that `holopool run` puts in LD_PRELOAD. It starts holopool inside a C++ Holoscan app.
//
// Every process of the app loads it, so it needs only the C library, and does nothing in a process
// that has no Holoscan. In one that has, it starts an embedded Python, which runs the same
// supervisor and GXF adapter as in a Python app (holopool/_startup/embedded.py).
//
// It starts before `main`, to see the CUDA calls of operators' constructors. A program that loads
// Holoscan later is entered when that makes its first GXF context.
#include <Python.h>
#include <dlfcn.h>
#include <link.h>
#include <printf.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace {

// The lines of HOLOPOOL_PRELOAD, which holopool/_supervisor/preload.py writes. They are copied
// before `main`, since the app may clear its environment.
enum Setting { kSocket, kSecret, kLibpython, kPython, kSettings };
const char* settings[kSettings];

bool read_settings() {
  const char* const text = getenv("HOLOPOOL_PRELOAD");
  char* rest = text ? strdup(text) : nullptr;
  for (const char*& each : settings) each = strsep(&rest, "\n");
  return settings[kSettings - 1];
}

// The path of a loaded library that has `part` in it, or null.
const char* loaded(const char* part) {
  struct Search {
    const char *part, *found;
  } search{part, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        auto& search = *static_cast<Search*>(data);
        if (strstr(library->dlpi_name, search.part)) search.found = library->dlpi_name;
        return int(search.found != nullptr);
      },
      &search);
  return search.found;
}

// Tells the launcher that this process goes unseen, as holopool/_supervisor/channel.py would.
void report_unseen(const char* reason) {
  char message[1024];
  const int size = snprintf(
      message, sizeof message,
      "%.64s unseen-%d\n{\"pid\": %d, \"is_final\": true, \"coverage_gaps\": [\"process %d "
      "uses Holoscan, and was left alone, since %s\"]}\n",
      settings[kSecret], getpid(), getpid(), getpid(), reason);
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = strnlen(settings[kSocket], sizeof address.sun_path - 1);
  memcpy(address.sun_path + 1, settings[kSocket], length);
  const int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(connection, reinterpret_cast<sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length) == 0)
    send(connection, message, size, MSG_NOSIGNAL);
  close(connection);
}

// This library is not linked to Python, so it looks each function up.
#define PYTHON(name) reinterpret_cast<decltype(&name)>(dlsym(python, #name))

// The app's locale, streams and signals stay as they are, and its PYTHON variables are ignored.
bool initialize(void* python) {
  PyPreConfig early;
  PYTHON(PyPreConfig_InitIsolatedConfig)(&early);
  early.utf8_mode = 1;
  if (PYTHON(PyStatus_Exception)(PYTHON(Py_PreInitialize)(&early))) return false;
  PyConfig config;
  PYTHON(PyConfig_InitIsolatedConfig)(&config);
  config.isolated = 0;
  config.user_site_directory = 1;
  PYTHON(PyConfig_SetBytesString)(&config, &config.executable, settings[kPython]);
  const PyStatus status = PYTHON(Py_InitializeFromConfig)(&config);
  PYTHON(PyConfig_Clear)(&config);
  return !PYTHON(PyStatus_Exception)(status);
}

// NumPy's OpenBLAS would start a thread for each core, which we never use.
constexpr const char* kStart = R"(
import json, os, sys
sys.path[:] = json.loads(os.environ["HOLOPOOL_RUN"])["python_path"]
os.putenv(threads := "OPENBLAS_NUM_THREADS", "1")
try:
    from holopool._startup import embedded
finally:
    os.putenv(threads, os.environ[threads]) if threads in os.environ else os.unsetenv(threads)
embedded.start()
)";

bool is_importing = false;

void start_python() {
  void* const python = dlopen(settings[kLibpython], RTLD_NOW | RTLD_GLOBAL);
  if (!python)
    return report_unseen("holopool's Python has no shared library. Install its libpython package");
  if (!initialize(python)) return report_unseen("Python could not start in it");
  // Importing `signal` takes Ctrl-C over. One that comes meanwhile waits for the app's own handler.
  struct sigaction on_interrupt;
  sigset_t interrupt, usual_mask;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, &usual_mask);
  sigaction(SIGINT, nullptr, &on_interrupt);
  is_importing = true;
  if (PYTHON(PyRun_SimpleStringFlags)(kStart, nullptr))
    report_unseen("holopool could not start in it, with the error above");
  is_importing = false;
  PYTHON(PyEval_SaveThread)();
  sigaction(SIGINT, &on_interrupt, nullptr);
  pthread_sigmask(SIG_SETMASK, &usual_mask, nullptr);
}

pthread_once_t entered = PTHREAD_ONCE_INIT;
bool is_under_holopool = false;

bool has_a_python() { return dlsym(RTLD_DEFAULT, "Py_IsInitialized") || loaded("/libpython3"); }

void enter() {
  if (!has_a_python()) return start_python();
  // A Python app imports holopool through sitecustomize. A process cannot have a second Python.
  if (!loaded("holopool/_core."))
    report_unseen(
        "it has a Python of its own, which did not import holopool. Install holopool for that "
        "Python, and call holopool.install() before the run");
}

[[gnu::constructor]] void before_main() {
  const int earlier_error = errno;
  is_under_holopool = read_settings();
  if (is_under_holopool && loaded("libholoscan_core.so") && !has_a_python())
    pthread_once(&entered, enter);
  dlerror();
  errno = earlier_error;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int GxfContextCreate(void** context) {
  if (is_under_holopool && loaded("libholoscan_core.so")) pthread_once(&entered, enter);
  // By its file, since a library that was loaded with RTLD_LOCAL is not next in the search order.
  const char* const path = loaded("libgxf_core.so");
  void* const stock = dlsym(path ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : RTLD_NEXT, __func__);
  constexpr int kFailure = 1;
  return stock ? reinterpret_cast<int (*)(void**)>(stock)(context) : kFailure;
}

// NumPy brings libquadmath, which extends printf as it loads. That would put every printf of the
// app on glibc's slow path, and GXF calls it in each tick. If this call fails, it extends nothing.
extern "C" [[gnu::visibility("default")]] int register_printf_type(
    printf_va_arg_function function) noexcept {
  const auto stock = reinterpret_cast<decltype(&register_printf_type)>(dlsym(RTLD_NEXT, __func__));
  return is_importing ? -1 : stock(function);
}
