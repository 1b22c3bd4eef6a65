"""The code of generated apps. `twins.source` copies it as text, and never imports it."""
