"""The adapters, which are all that knows which version of Holoscan is running.

An adapter turns its Holoscan's graph into a plain `Graph`, tells the supervisor when each run
begins and ends, and reports each tick to the run's pipeline. `gxf/` is for Holoscan 3 and 4, which
run on NVIDIA's Graph Execution Framework, and `holoscan5/` is for Holoscan 5.
"""
