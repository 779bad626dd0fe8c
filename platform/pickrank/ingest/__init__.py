"""From the files that users have to `Lists`, a column at a time.

    files/     a file of any type → sheets: some rows, with their cells as they were written
    formats/   sheets → a draft: a frame of lists and a frame of candidates
    values/    each column of the draft → ids, numbers, times or features, typed from all its cells
    shards.py  the draft → `Lists`, without the lists that break a rule

`reader.py` is the way in.
"""
