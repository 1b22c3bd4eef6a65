// A graph capture that a hook on CuPy or PyTorch reports. While a capture lasts, we can record no
// event on its stream, and no fence. So the events that will be needed are recorded just before it
// begins.
#pragma once

#include "ties.h"

namespace holopool {

class ReportedCapture {
 public:
  // Make it just before cudaStreamBeginCapture, call `begun` just after, whatever the outcome, and
  // destroy it when the capture is over.
  ReportedCapture(void* handle, int device);
  ReportedCapture(const ReportedCapture&) = delete;
  void begun();
  ~ReportedCapture();

 private:
  void* const handle_;
  std::shared_ptr<TiedStream> stream_;
  bool has_begun_ = false;
};

// Raises the fences that were put off. Captures that follow closely on one another would leave a
// waiting request no gap in which to do so.
void catch_up_after_capture() noexcept;

}  // namespace holopool
