"""A reader turns one input form into rows of the unified tables, and knows no output.

Each is a package with `read(inputs, cards)`. It raises `InputError` when the form is of no use at all, and reports
anything less as a diagnostic.
"""
