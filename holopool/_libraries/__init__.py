"""What holopool does for CuPy, NumPy and PyTorch: serve their memory, count it, see their streams.

Each library has a module or a package of its own. The modules beside them are what those share.
Nothing here imports a library before the app has.
"""
