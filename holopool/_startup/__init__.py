"""Puts the parts together as holopool is imported: the supervisor's subscribers, and the adapters.

There are two levels. Any program that imports holopool gets `wire_up`, so that its pools know of
runs and streams. A process under `run`, `tune` or `install` also gets `supervise_whole_app`.
"""
