"""Back-pressure: pauses a source until there is memory for its next frame and all that it leads to.

A `Gate` is the condition that a scheduler polls. It asks its pool's `Admission` whether the source
may go on, and that decides from a `Situation`, a forecast of the ticks still to come.
docs/architecture.md gives the rules.
"""
