#include "reported_capture.h"

#include "cuda/captures.h"
#include "engine/heap/heap.h"

namespace holopool {
namespace {

// No fence can be raised during a capture. So a subheap that could not grow in place of its pending
// blocks has its fence raised now. Returns whether a live block names the stream.
bool prepare_for_capture(Heap& heap, void* stream) {
  const Heap::Locked parts = heap.locked();
  if (!heap.uses_cuda()) return false;
  for (Subheap* subheap : parts->subheaps)
    if (subheap->counts.pending &&
        (subheap->config.fixed || subheap->budget.room() < subheap->counts.pending))
      subheap->ordering.raise_fence();  // step: fence before a capture
  return parts->streams.names(stream);
}

void raise_fences_put_off(Heap& heap) {
  const Heap::Locked parts = heap.locked();
  for (Subheap* subheap : parts->subheaps)
    if (subheap->ordering.fence_was_put_off())
      subheap->ordering.raise_fence();  // step: put-off fence
}

}  // namespace

ReportedCapture::ReportedCapture(void* handle, int device) : handle_(handle) {
  bool a_block_names_it = false;
  for (const auto& heap : Heap::all()) a_block_names_it |= prepare_for_capture(*heap, handle);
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
      raise_fences_put_off(*heap);
    } catch (const Error&) {  // the next request tries again, and reports the error
    }
  }
}

}  // namespace holopool
