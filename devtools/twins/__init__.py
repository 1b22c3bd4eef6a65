"""Twins: the same ordinary Holoscan app, run with and without holopool, and compared.

holopool promises to be never worse than stock, and apps that we write by hand test only what we
thought of. So `generate` draws a `plan` of an app from a seed and a list of `traits`. `source`
writes it as one file that knows nothing of holopool, from the classes in `parts`. `runs` runs it
each way, and `symptoms` says where holopool did worse. `diagnose` confirms those, and has `shrink`
make a small app that shows one. docs/twins.md has the rest.
"""
