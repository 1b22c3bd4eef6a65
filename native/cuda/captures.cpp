#include "captures.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace holopool::cuda {
namespace {

// Leaked, since other threads may capture while static objects are destroyed.
struct ReportedCaptures {
  struct Report {
    void* stream;
    std::thread::id thread;
    bool has_begun;  // until it has, CUDA says that the stream is not capturing
  };
  std::mutex mutex;
  std::vector<Report> reports;
}& reported = *new ReportedCaptures;

std::atomic<size_t> reported_count{0}, beginning_count{0}, calls_that_need_no_capture{0};

bool is_beginning(void* stream) {
  if (!beginning_count) return false;
  const std::lock_guard guard(reported.mutex);
  return std::any_of(reported.reports.begin(), reported.reports.end(), [&](const auto& report) {
    return !report.has_begun && (stream == kLegacyStream || report.stream == stream);
  });
}

}  // namespace

bool is_capturing(void* stream) {
  if (is_beginning(stream)) return true;  // step: capture about to begin
  int capturing = 0;
  const int status = api.StreamIsCapturing(stream, &capturing);
  if (status != kCaptureImplicit) check(status, "cudaStreamIsCapturing");
  return !succeeded(status) || capturing;
}

std::optional<Capture> capture_on(void* stream) {
  constexpr int kActive = 1;
  if (stream == kLegacyStream) return {};
  int status = 0;
  Capture capture{};
  check(get_capture_info(stream, &status, &capture.id, &capture.graph, nullptr, nullptr, nullptr),
        "cudaStreamGetCaptureInfo");
  return status == kActive ? std::optional(capture) : std::nullopt;
}

NoCaptureBegins::NoCaptureBegins() { ++calls_that_need_no_capture; }
NoCaptureBegins::~NoCaptureBegins() { --calls_that_need_no_capture; }

void report_capture(void* stream) {
  {
    const std::lock_guard guard(reported.mutex);
    reported.reports.push_back({stream, std::this_thread::get_id(), false});
    ++reported_count;
    ++beginning_count;
  }
  while (calls_that_need_no_capture && !lost_to_fork())  // step: capture waits
    std::this_thread::yield();
}

void report_capture_begun() {
  const std::lock_guard guard(reported.mutex);
  for (auto report = reported.reports.rbegin(); report != reported.reports.rend(); ++report) {
    if (report->has_begun || report->thread != std::this_thread::get_id()) continue;
    report->has_begun = true;
    --beginning_count;
    return;
  }
}

void report_capture_ended(void* stream) {
  const std::lock_guard guard(reported.mutex);
  auto& reports = reported.reports;
  const auto found = std::find_if(reports.begin(), reports.end(), [&](const auto& report) {
    const bool is_ours = report.thread == std::this_thread::get_id();
    return report.stream == stream && report.has_begun && (stream != kPerThreadStream || is_ours);
  });
  if (found == reports.end()) return;
  reports.erase(found);
  --reported_count;
}

bool any_capture_reported() { return reported_count.load(std::memory_order_relaxed); }

void* stream_this_thread_captures() {
  if (!any_capture_reported()) return nullptr;
  const std::lock_guard guard(reported.mutex);
  for (auto report = reported.reports.rbegin(); report != reported.reports.rend(); ++report)
    if (report->thread == std::this_thread::get_id()) return report->stream;
  return nullptr;
}

bool only_other_threads_capture() {
  return any_capture_reported() && !stream_this_thread_captures();
}

}  // namespace holopool::cuda
