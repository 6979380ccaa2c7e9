import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from raiden_perf.model.results import ResultDocument
from raiden_perf.model.series import SeriesKey

RESULT = {"benchmark": "h2h", "case_name": "a", "metric": "m", "unit": "B/s", "better": "higher"}


@pytest.mark.parametrize(
    ("status", "value"), [("ok", None), ("corrupt", 1.0), ("ok", float("nan"))]
)
def test_only_an_ok_result_has_a_value_and_it_is_a_number(status, value):
    with pytest.raises(ValidationError, match="value"):
        ResultDocument(results=[RESULT | {"status": status, "value": value}])


def test_a_document_of_a_newer_build_is_read():
    result = RESULT | {"status": "ok", "value": 2.0, "new_field": 1}
    assert ResultDocument(results=[result], new_field=1).results[0].value == 2


words = st.text("a/-%", max_size=2)
keys = st.builds(
    SeriesKey, benchmark=st.just("dma"), case_name=words, metric=words, engine=words, pool=words
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(keys, min_size=2, unique=True))
def test_different_series_have_different_names(series):
    names = {key.name for key in series}
    assert len(names) == len(series)


def test_a_part_that_is_a_dash_is_not_an_empty_part():
    empty = SeriesKey(benchmark="dma", case_name="a", metric="m")
    assert empty.name == "dma/a/m/-/-/-/-/-/-/-/v1"
    assert empty.model_copy(update={"pool": "-"}).name != empty.name
