%YAML 1.2
---
app:
  passes: 10  # times through the recording
  window_interval: 5ms  # faster than life
  shortest_window: 100ms
  longest_window: 500ms
  scheduler: greedy  # or multi_thread, event_based

memory:
  device_memory_initial_size: "0B"
  # Windows are staged in pinned memory, or in system memory where there is no GPU.
  pinned_memory_initial_size: "1MB"
  pinned_memory_max_size: "1MB"
  system_memory_initial_size: "1MB"
  system_memory_max_size: "1MB"
  memory_pressure_threshold: 0.6  # the batch is flushed here
  dev_id: 0
  on_exhausted: wait
  unknown_readers: pipeline  # no operator here has a stream that Holoscan did not give it
