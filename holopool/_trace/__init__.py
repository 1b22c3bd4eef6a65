"""Recording a run, reading it back, and working out sizes from it."""
