%YAML 1.2
---
app:
  when_full: pause        # or drop
  scheduler: event_based  # or multi_thread; under greedy, a stall stops every operator

cameras:
  endoscope: {width: 1920, height: 1080, fps: 30, frames: 90, stall_at_frame: 30, stall_for: 1s}
  overview: {width: 1280, height: 720, fps: 15, frames: 45}
  tracker: {width: 640, height: 480, fps: 60, frames: 180}

pool:
  device_memory_initial_size: "64MB"
  device_memory_max_size: "64MB"
  dev_id: 0
  unknown_readers: pipeline  # no operator here has a stream that Holoscan did not give it
