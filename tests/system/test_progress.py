import itertools

from pickrank.system import progress


def test_piped_progress_comes_as_lines(caplog, monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", itertools.count(step=10).__next__)
    with caplog.at_level("INFO", "pickrank"):
        assert list(progress.with_bar("ab", "Encoding")) == ["a", "b"]
    assert caplog.messages == ["Encoding", "Encoding: 0%", "Encoding: 50%"]
