# Sizes from holopool. Paste each section over the one of its name.
# The app must import holopool's allocators, or be started with `holopool run`.
pool:
  block_size: 1MB
  num_blocks: 3
  on_exhausted: wait
pool (RMMAllocator):
  device_memory_initial_size: 96MB
  device_memory_max_size: 96MB
  host_memory_initial_size: 0B
  on_exhausted: wait
