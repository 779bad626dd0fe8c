"""A job's catalogue, which may come from a flag, a model, prepared data and the data itself."""

from collections.abc import Sequence

from pickrank.data.catalogue import Catalogue
from pickrank.data.dataset import Dataset
from pickrank.ingest.categories import Categories, without_other_spellings
from pickrank.ingest.options import Purpose


class Catalogues:
    """This holds the catalogues that a job is given, and says which items count."""

    def __init__(self, named: Catalogue | None, models: Catalogue | None, purpose: Purpose) -> None:
        """`named` is that of `--catalogue`, and `models` that of the model, if there is one."""
        self._named = named
        self._models = models
        self._purpose = purpose
        # Those that event logs describe, which the reader adds as it goes.
        self.from_events: list[Catalogue] = []

    def before_reading(self, prepared: Sequence[Dataset], has_other_data: bool) -> Catalogue | None:
        """Returns the one that was named, else those of prepared data, else the model's.

        Beside other data, a prepared folder is usually a model's first data, and the model has
        newer items. So those count too, and last. A model also keeps its categories, and its other
        items are retired.
        """
        if self._named:
            return self._named.succeeding(self._models)
        models, found = self._models, []
        for dataset in prepared:
            if dataset.catalogue and not dataset.info.has_whole_catalogue:
                found.append(dataset.catalogue)
            elif dataset.catalogue and (self._purpose == "learn" or not models):
                found.append(without_other_spellings(dataset.catalogue, [*found, models]))
        has_categories = any(dataset.info.has_whole_catalogue for dataset in prepared)
        is_beside = has_other_data or has_categories or len(prepared) > 1
        if models and (not found or (is_beside and models.encoder == found[0].encoder)):
            found.append(models)
        joined = Catalogue.joined(found) if len(found) > 1 else next(iter(found), None)
        return joined and joined.succeeding(models)

    def after_reading(
        self, known: Catalogue | None, categories: Categories, has_labels: bool
    ) -> Catalogue | None:
        """Returns the `known` catalogue with the items and the categories that the data brought."""
        if self._named and self._models and categories and has_labels:
            # --catalogue may describe only some of the categories, so it retires none.
            known = Catalogue.joined([self._models.current, self._named]).succeeding(self._models)
        parts = [known] if known else []
        # A log's items are newer than a model's, but --catalogue has the last word.
        parts = self.from_events + parts if self._named else parts + self.from_events
        joined = Catalogue.joined(parts) if len(parts) > 1 else next(iter(parts), None)
        return categories.catalogue(joined)
