"""`holopool compare`: says what changed between two results files, and whether that is growth.

`results_file` reads each, `matching` pairs their operators, `figures` says what each run had and
how much of that may be chance, `changes` judges the differences, and `formats` prints them.
"""
