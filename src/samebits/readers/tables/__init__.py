"""From the cells of a table, as people save them, to numbers and categories.

A format gives `Cells`. `infer_schema` infers their schema, once. `reader` applies a schema, to the
training file and to new rows alike, and infers nothing.
"""
