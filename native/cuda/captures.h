// What can be known of CUDA graph captures. One wrong call on a capturing stream invalidates its
// capture, and so does any use of the legacy stream while a blocking stream captures. CUDA can be
// asked, but another thread may begin a capture right after the answer. So the hooks on CuPy,
// PyTorch and C++ libraries report each capture, and wait for calls that rest on such an answer.
#pragma once

#include <optional>

#include "calls.h"

namespace holopool::cuda {

// This is the one question that is safe to ask of a stream during its capture. The legacy stream
// counts as capturing whenever a capture forbids its use.
bool is_capturing(void* stream);
// Whether a blocking stream of the current device is capturing. CUDA cannot say for the others.
inline bool capture_under_way() { return is_capturing(kLegacyStream); }

struct Capture {
  unsigned long long id;
  void* graph;
};
// None if the stream is not capturing, or if its capture has been invalidated.
std::optional<Capture> capture_on(void* stream);

// While an object of this type exists, no reported capture begins, so a "no" from `is_capturing`
// stays true. Its thread must not wait for the GIL or for a capture meanwhile.
struct NoCaptureBegins {
  NoCaptureBegins();
  NoCaptureBegins(const NoCaptureBegins&) = delete;
  ~NoCaptureBegins();
};

// Hooks call the first two on either side of cudaStreamBeginCapture, without the GIL, and the last
// when the capture has ended or could not begin.
void report_capture(void* stream);
void report_capture_begun();
void report_capture_ended(void* stream);

bool any_capture_reported();
void* stream_this_thread_captures();  // or null
bool only_other_threads_capture();    // false if no thread captures

}  // namespace holopool::cuda
