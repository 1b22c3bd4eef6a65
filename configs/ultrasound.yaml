%YAML 1.2
---
app:
  frames: 300
  width: 256
  height: 256
  threshold: 0.2     # grey levels above this, from 0 to 1, count as tissue
  scheduler: greedy  # or multi_thread, event_based

pool:
  device_memory_initial_size: "32MB"
  device_memory_max_size: "32MB"
  release_threshold: "4MB"
  dev_id: 0
  on_exhausted: wait
  unknown_readers: pipeline  # no operator here has a stream that Holoscan did not give it
