"""From the cells of a table, as people save them, to numbers and categories.

A module of `readers/formats` opens the file, and gives `Cells`. `infer_schema` infers their schema,
once. `column_reader` applies it, to the training file and to new rows alike, and infers nothing.
"""
