"""A library that can be imported, and has nothing that can be called."""

from simulator.stand_ins import refusing_the_rest

__getattr__ = refusing_the_rest(__name__)
