import pytest

from raiden_perf.errors import UsageError
from raiden_perf.model.suites import FRAMEWORKS, bundled_suites, load_suite


@pytest.fixture
def suite_of(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_text(text, encoding=encoding)
        return load_suite(tmp_path / "mine.toml")

    return load


@pytest.mark.parametrize("name", bundled_suites())
def test_a_bundled_suite_plans_each_slot_once(name):
    slots = [slot for case in load_suite(name).cases(FRAMEWORKS) for slot in case.slots()]
    assert len(slots) == len(set(slots))


@pytest.mark.parametrize("name", bundled_suites())
def test_every_read_has_a_wire_ceiling_to_be_held_against(name):
    def work(benchmark):
        cases = [case for case in load_suite(name).all_cases if case.benchmark == benchmark]
        return {(case.payload_bytes, case.parallelism, case.scatter) for case in cases}

    assert work("d2d_read")
    assert work("d2d_read") <= work("h2h")


def test_the_cpu_suite_fits_four_gibibytes_with_both_sides_on_one_host():
    cases = load_suite("cpu").all_cases
    assert max(case.shared_memory_bytes for case in cases) < 2.5 * 2**30


def test_the_tpu_suite_holds_tpu_syncs_whole_matrix():
    small, large = (16, 128, 8, 2, 128), (8, 128, 1024, 128)
    expected = {(small, dtype, 64) for dtype in ("bf16", "fp32", "fp8")}
    expected |= {(small, "int32", layers) for layers in (1, 64, 128)}
    expected |= {(large, dtype, 1) for dtype in ("bf16", "fp32", "fp8")}
    expected |= {(large, "int32", layers) for layers in (1, 2, 4, 8)}
    suite = load_suite("tpu")
    for framework in ("jax", "torch"):
        dma = suite.cases([framework], ["dma/*tpu_sync"])
        assert {(case.shape, case.dtype, case.num_layers) for case in dma} == expected
        for benchmark in ("h2h", "d2d-read"):
            streams = {case.parallelism for case in suite.cases([framework], [benchmark])}
            assert streams == {1, 2, 4, 8, 16}
        lengths = {case.seq_len for case in suite.cases([framework], ["attention"])}
        assert lengths == {1024, 4096, 16384, 32768, 65536}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_make_a_case_of_each_combination(suite_of, encoding):
    suite = suite_of(
        """
        sampling = { budget_s = 9.0, warmups = 1 }
        [[cases]]
        benchmark = "dma"
        dtype = ["bf16", "fp8"]
        shape = [[2, 4], [4, 4]]
        sampling = { warmups = 5 }
        """,
        encoding,
    )
    cases = suite.cases(["torch"])
    assert [case.name for case in cases] == [
        "bf16-2x4-L64",
        "bf16-4x4-L64",
        "fp8-2x4-L64",
        "fp8-4x4-L64",
    ]
    assert {(case.sampling.budget_s, case.sampling.warmups) for case in cases} == {(9, 5)}


def test_cases_come_framework_by_framework_and_only_for_those_present():
    order = [case.framework for case in load_suite("smoke").cases(["torch", "numpy"])]
    assert order == [None] + 5 * ["numpy"] + 5 * ["torch"]


def test_filters_add_up_and_one_that_matches_nothing_is_an_error():
    suite = load_suite("smoke")
    chosen = suite.cases(FRAMEWORKS, ["H2H", "fp8*jax"])
    assert [(case.benchmark, case.framework) for case in chosen] == [("h2h", None), ("dma", "jax")]
    with pytest.raises(UsageError, match="matches 'fp64'; labels look like dma/"):
        suite.cases(FRAMEWORKS, ["h2h", "fp64"])


def test_a_models_path_is_relative_to_the_suite(suite_of, tmp_path):
    (tmp_path / "tiny.json").write_text('{"n_layer": 3, "n_head": 2, "n_embd": 16}')
    suite = suite_of('[[cases]]\nbenchmark = "h2h"\nmodel = "tiny.json"\ntokens = [128, 129]')
    assert [case.name for case in suite.all_cases] == [
        "8KiBx1-L3-P1-tiny@128",
        "8KiBx2-L3-P1-tiny@129",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cases: Field required"),
        ("[[cases]", "not valid TOML"),
        ("[[case]]\nbenchmark = 'dma'", "did you mean 'cases'"),
        ("[[cases]]\ndtype = 'bf16'", "case 1: it names no benchmark"),
        ("[[cases]]\nbenchmark = 'd2d'", "unknown benchmark 'd2d'"),
        ("[[cases]]\nbenchmark = 'dma'\ndtyp = 'bf16'", "did you mean 'dtype'"),
        ("[[cases]]\nbenchmark = 'dma'\ndtype = []", "dtype is an empty list"),
        ("[[cases]]\nbenchmark = 'h2h'\nframework = 'jax'", "framework"),
        ("[[cases]]\nbenchmark = 'h2h'\nsampling = 3", "sampling"),
        ("[[cases]]\nbenchmark = 'h2h'\ntokens = 3", "model and tokens go together"),
        (
            "[[cases]]\nbenchmark = 'h2h'\n[[cases]]\nbenchmark = 'h2h'\nsampling = {warmups = 9}",
            "case 2: h2h/.* is there already",
        ),
    ],
)
def test_a_bad_suite_is_refused_with_its_place_and_cause(suite_of, text, cause):
    with pytest.raises(UsageError, match=f"mine.toml.*{cause}"):
        suite_of(text)


def test_an_unknown_suite_suggests_the_nearest():
    with pytest.raises(UsageError, match="did you mean 'smoke'"):
        load_suite("smok")


@pytest.mark.parametrize(
    ("line", "cause"),
    [('tokens = "16,384"', "tokens is one whole number"), ("request_rate = true", "request_rate")],
)
def test_a_load_that_would_be_misread_is_refused(tmp_path, line, cause):
    path = tmp_path / "load.toml"
    path.write_text(f'[[cases]]\nbenchmark = "d2d-load"\n{line}\n')
    with pytest.raises(UsageError, match=cause):
        load_suite(path)
