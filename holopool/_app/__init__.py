"""Takes a whole, unedited app into our care, in the process that runs it."""
