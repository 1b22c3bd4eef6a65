# Sizes from holopool. Apply them with `holopool run --config THIS_FILE`.
# Or paste a section over the one of its name, if the app has holopool's allocators.
pool:
  applies_to:
    class: RMMAllocator
    name: pool
    made_at: cases.py:160
    variable: dice
    operators:
    - ping0
    - ping1
    - ping10
    - ping11
    - ping2
    - ping3
    - ping4
    - ping5
    - ping6
    - ping7
    - ping8
    - ping9
  device_memory_initial_size: 109MB
  host_memory_initial_size: 0B
  device_memory_max_size: 109MB
  on_exhausted: wait
# One cap over all of the app would be: holopool run --budget 109MB
