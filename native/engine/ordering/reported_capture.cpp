#include "reported_capture.h"

#include "cuda/captures.h"
#include "engine/heap/heap.h"

namespace holopool {

ReportedCapture::ReportedCapture(void* handle, int device) : handle_(handle) {
  bool a_block_names_it = false;
  for (const auto& heap : Heap::all()) a_block_names_it |= heap->prepare_for_capture(handle);
  if (handle != cuda::kPerThreadStream) {
    stream_ = TiedStream::borrow(handle, device);
    stream_->before_capture(a_block_names_it);
  }
  Unblocked unblocked;
  unblocked.engage();
  cuda::report_capture(handle);
}

void ReportedCapture::begun() {
  if (!std::exchange(has_begun_, true)) cuda::report_capture_begun();
}

ReportedCapture::~ReportedCapture() {
  begun();
  cuda::report_capture_ended(handle_);
  if (stream_) {
    stream_->after_capture();
    stream_->give_back();
  }
  catch_up_after_capture();
}

void catch_up_after_capture() noexcept {
  if (!Ordering::any_fence_was_put_off.exchange(false) || cuda::lost_to_fork()) return;
  for (const auto& heap : Heap::all()) {
    try {
      heap->raise_fences_put_off();
    } catch (const Error&) {  // the next request tries again, and reports it
    }
  }
}

}  // namespace holopool
