"""Each format maps the columns of sheets to those of a draft.

To add one, write its module, list the columns that identify it in `column_names._SIGNATURES`, and
name it in `drafting._FORMATS`. If its rows are whole lists, it needs only `Records.as_records`.
"""
