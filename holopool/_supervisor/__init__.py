"""The owner of everything that holopool knows about one process.

Pools register with the `Supervisor`, and an adapter for Holoscan tells it of each `Run`. Features
such as back-pressure and the sanitizer subscribe to those events, so this package imports none of
them. It also holds the typed results, and the list of patches to other libraries.
"""
