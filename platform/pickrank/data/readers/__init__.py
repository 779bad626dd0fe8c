"""The readers turn the files that users have into records of pickrank's own format.

`reader.py` is the way in. It has `files.py` read rows, and `assembly.py` hand each row to the
module of its format: `labels.py`, `table.py`, `trl.py`, `triplets.py`, `metarank.py` or `ubi.py`.

To add a format, write its module, list the columns that identify it in `column_names._SIGNATURES`,
and call it from `Assembler`: in `_add`, or in `_event_formats` if it is an event log.
"""
