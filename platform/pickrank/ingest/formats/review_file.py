"""The file that `pickrank review` writes, which is a labels file once someone has filled it in."""

import re

import numpy as np

from pickrank.ingest.job import Job
from pickrank.ingest.sheet import Sheet

COLUMNS = TEXT, CATEGORY, SUGGESTED, KIND = "text", "category", "suggested", "pickrank_review"
SELECTED, PICKED_AT_RANDOM = "unsure", "random"
# A spreadsheet would run these, or make a number or a date of them.
_NO_TEXT = re.compile(
    r"""\s*['=+\-@＝＋－＠]|[\t\r]|([^a-z]*\d[^a-z]*|(?=.*\d).{1,20}|true|false)\Z""", re.IGNORECASE
)


def as_cell(text: str) -> str:
    return f"'{text}" if _NO_TEXT.match(text) else text


def filled_in(sheet: Sheet, job: Job) -> Sheet:
    """Returns the rows that have a category, with their texts as they were."""
    is_blank = np.array([cell is None or cell == "" for cell in sheet.cells(CATEGORY)])
    job.note("unreviewed", sheet.places[is_blank])
    sheet = sheet[np.flatnonzero(~is_blank)]
    texts = [
        text[1:] if isinstance(text, str) and as_cell(text[1:]) == text else text
        for text in sheet.cells(TEXT)
    ]
    categories = [None if str(c).lower() == "none" else c for c in sheet.cells(CATEGORY)]
    is_selected = [str(kind).lower() != PICKED_AT_RANDOM for kind in sheet.cells(KIND)]
    return sheet.without([SUGGESTED]).with_columns(
        {TEXT: texts, CATEGORY: categories, KIND: is_selected}
    )
