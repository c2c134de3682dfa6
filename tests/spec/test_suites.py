import re

import pytest

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.expand import load_suite
from fbrt_bench.spec.suite import Options

ONE = "variants: [{name: A}]\n"


@pytest.fixture
def load(tmp_path):
    def read(text, name="suite.yaml", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_suite(tmp_path / name, Options(**options))

    return read


def test_defaults_are_fbrt_yolo_s_on_visdrone(load):
    suite = load(ONE)
    assert (suite.data, suite.seeds, suite.profile) == ("visdrone", (0,), "paper")
    settings = suite.variants[0].settings
    assert (settings.model.scale, settings.model.strides) == ("s", (8, 16))
    assert (settings.train.epochs, settings.train.batch, settings.eval_imgsz) == (300, 4, 640)


def test_a_folder_named_like_a_dataset_is_that_dataset(load, tmp_path):
    (tmp_path / "visdrone").mkdir()
    assert load("data: visdrone\n" + ONE).data == tmp_path / "visdrone"


def test_precedence(load):
    text = """
    train: {batch: 2, flip: 0.1, epochs: 5, lr: 1e-2, zoom: 0.1}
    variants: [{name: A, train: {flip: 0.2, epochs: 6, lr: 0.5, zoom: 0.2}}]
    """
    suite = load(text, profile="short", overrides=["train.lr=3e-3", "train.zoom = 0.3"])
    train = suite.variants[0].settings.train
    assert (train.batch, train.flip, train.epochs, train.lr, train.zoom) == (2, 0.2, 12, 0.003, 0.3)


def test_demo_keeps_the_suites_size_and_data_for_cost(load):
    suite = load("eval: {imgsz: 800}\n" + ONE, profile="demo")
    assert (suite.variants[0].settings.eval_imgsz, suite.variants[0].cost_imgsz) == (96, 800)
    assert (suite.data, suite.cost_data) == ("demo", "visdrone")


def test_matrix_is_a_product_without_repeats(load):
    suite = load(
        ONE + "matrix:\n  model.fcm: [true, false]\n"
        "  model.alpha: [[0.5, 0.5, 0.5, 0.5], [0.25, 0.25, 0.25, 0.25]]\n"
    )
    assert [variant.name for variant in suite.variants] == [
        "A",
        "fcm=true, alpha=(0.5,0.5,0.5,0.5)",
        "fcm=true, alpha=(0.25,0.25,0.25,0.25)",
        "fcm=false",
    ]
    assert suite.variants[2].settings.model.alpha == (0.25,) * 4


@pytest.mark.parametrize(
    ("row", "defaults"),
    [
        ("model: {fcm: false}", "model: {alpha: [.5, .5, .5, .5], spatial_mapping: off}"),
        ("model: {mkp: false}", "model: {kernels: [9]}"),
        ("model: {mkp: false, heads: [32, 8, 16]}", "model: {kernels: [9]}"),
        ("model: {scale: N}, eval: {imgsz: 640}", "train: {lr: 1e-2}"),
        ("train: {optimizer: AdamW}", "train: {warmup_momentum: 0.5}"),
        ("weights: w, train: {imgsz: 320}", "train: {epochs: 1}"),
    ],
)
def test_defaults_without_effect_make_no_other_variant(load, row, defaults):
    rows = f"variants: [{{name: A, {row}}}, {{name: B}}]"
    first, second = (load(text).variants[0] for text in (rows, f"{defaults}\n{rows}"))
    assert first.settings == second.settings


def test_extends_merges_settings_and_keeps_paths_with_their_file(load, tmp_path):
    rows = "variants: [{name: A, weights: w.safetensors}, {name: B}]"
    load(f"title: T\ndata: d\ntrain: {{epochs: 7, batch: 2}}\nbaseline: A\n{rows}", "base/b.yaml")
    suite = load("extends: base/b.yaml\ntrain: {batch: 8}")
    assert (suite.title, suite.baseline, suite.data) == ("T", "A", tmp_path / "base/d")
    assert suite.variants[0].file == tmp_path / "base/w.safetensors"
    assert suite.variants[1].settings.train.changed() == {"epochs": 7, "batch": 8}
    replaced = load("extends: base/b.yaml\nvariants: [{name: C}]")
    assert ([variant.name for variant in replaced.variants], replaced.baseline) == (["C"], None)


@pytest.mark.parametrize(
    ("text", "options", "kept"),
    [
        ("", {}, True),
        ("", {"profile": "demo"}, True),
        ("train: {epochs: 5}", {"overrides": ["model.scale=s"]}, True),
        ("model: {scale: n}", {}, False),
        ("train: {imgsz: 320}", {"profile": "demo"}, False),
        ("", {"overrides": ["model.scale=m"]}, False),
        ("", {"overrides": ["eval.imgsz=1280"]}, False),
    ],
)
def test_published_belongs_to_the_settings_as_written(load, text, options, kept):
    suite = load(f"extends: table5\n{text}", **options)
    assert [variant.published is not None for variant in suite.variants] == [kept] * 4


@pytest.mark.parametrize("params", ["11.2M", "11.2 M", "11200K", "11200000", "1.12e7"])
def test_published_params_as_papers_print_them(load, params):
    suite = load(f"variants: [{{name: A, published: {{params: {params}, gflops: 28.6 G}}}}]")
    assert suite.variants[0].published.figures() == {"params": 11_200_000, "gflops": 28.6}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    text = "model:\r\n  # scale: n\r\nvariants:\r\n  - name: α é\r\n"
    assert load(text.encode(encoding)).variants[0].name == "α é"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE + "varients: []", "line 2: unknown key 'varients'. Did you mean 'variants'?"),
        (ONE + "train:\n  epoch: 3", "line 3: unknown key 'train.epoch'. Did you mean 'epochs'?"),
        (ONE + "model: {epochs: 3}", "Did you mean 'train.epochs'?"),
        ("variants:\n- name: A\n- nmae: B", "line 3: unknown key 'nmae'. Did you mean 'name'?"),
        ("variants:\n- name: A\n  fcm: false", "line 3: unknown key 'fcm' here. It belongs under"),
        ("variants:\n- model: {}", "line 2: 'name' is missing"),
        (ONE + "seeds: [0]\nseeds: [1]", 'line 3: found duplicate key "seeds". Keep one'),
        (ONE + "model: {alpha: [1, .5, .5, .5]}", "1 leaves one branch of stage 1 with none of"),
        (ONE + "model: {alpha: [.5, .001, .5, .5]}", "Use a value from 0.00781 to 0.992"),
        (ONE + "model: {alpha: [.5, .5]}", "line 2: model.alpha is [0.5, 0.5]: needs four values"),
        (ONE + "model: {alpha: 0.5}", "model.alpha is 0.5: must be a list"),
        (ONE + "model: {alpha: [.nan, .5, .5, .5]}", "finite number"),
        (ONE + "model: {kernels: [3, 4]}", "odd number"),
        (ONE + "model: {heads: [64]}", "4, 8, 16"),
        (ONE + "model: {scale: xl}", "should be 'n', 's', 'm', 'l' or 'x'"),
        (ONE + "train: {imgsz: 600}", "multiple of 32"),
        (ONE + "train: {epochs: true}", "train.epochs is true: must be a number"),
        (ONE + "train:\n  lr: 0,01", 'train.lr is "0,01": must be a number'),
        (ONE + "seeds: [0, 0]", "different whole numbers"),
        (ONE + "baseline: a", "line 2: baseline 'a' is not a row. Did you mean 'A'?"),
        (ONE + "columns: [ap, flops]", "Did you mean 'gflops'?"),
        (ONE + "matrix:\n  alpha: [1]", "line 3: unknown key 'alpha'. Did you mean 'model.alpha'?"),
        ("matrix:\n  model.kernels:\n  - [3]\n  - [2]", "line 4: model.kernels is [2]"),
        ("matrix: {" + "".join(f"k{n}: [1, 2], " for n in range(40)) + "}", "the limit is 10,000"),
        ("variants: [{name: A}, {name: A}]", "two rows are named 'A'"),
        ("variants: [{name: 1.10}]", "must be text. Put it in quotes"),
        ("variants: [{name: A, cited: true}]", "a cited row needs `published`"),
        ("variants: [{name: A, published: {params: 11.2}}]", "add the unit, as in 11.2M"),
        ("extends: suite.yaml", "ends up extending itself"),
        ("extends: tabel5", "Did you mean 'table5'?"),
        ("variants:\n\t- name: A", "line 2: not valid YAML"),
        ("title: é".encode("cp1252") + b"\n", "Save it as UTF-8"),
        ("- A", "must be keys with values"),
        ("", "there are no rows"),
    ],
)
def test_bad_suites(load, text, message):
    with pytest.raises(BadInputError, match=rf"suite\.yaml.*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    ("suite", "options", "message"),
    [
        ("table5", {"overrides": ["model.rr=true"]}, "between the rows 'YOLOv8-S' and 'RR'"),
        ("table7", {"overrides": ["model.fcm=false"]}, "--set model.fcm=false erases"),
        ("table5", {"overrides": ["train.epochs"]}, "give KEY=VALUE"),
        ("table5", {"overrides": ["epochs=1"]}, "Did you mean 'train.epochs'?"),
        ("table5", {"overrides": ["train.lr=1", "train.lr=2"]}, "given twice"),
        ("table5", {"overrides": ["train.epochs=0"]}, "--set train.epochs=0: train.epochs is 0"),
        ("table5", {"only": ["rr"]}, "Did you mean 'RR'?"),
        ("table5", {"seeds": [-1]}, "--seeds is [-1]"),
        ("table5", {"profile": "dmeo"}, "Did you mean 'demo'?"),
    ],
)
def test_bad_options(suite, options, message):
    with pytest.raises(BadInputError, match=re.escape(message)):
        load_suite(suite, Options(**options))


def test_a_profile_may_not_erase_a_difference(load):
    with pytest.raises(BadInputError, match=r"--profile short erases .* \(train\.lr\)"):
        load("matrix: {train.lr: [0.1, 0.2]}", profile="short")


def test_what_a_suite_says_wins_over_its_own_profile_only(load, tmp_path):
    def epochs(text, **options):
        return [row.settings.train.epochs for row in load(text, **options).variants]

    rows = "variants: [{name: A}, {name: B, train: {epochs: 5}, model: {rr: false}}]"
    suite = f"profile: short\ntrain: {{epochs: 24}}\n{rows}"
    assert epochs(suite) == [24, 5]
    assert load(suite).variants[0].settings.train.optimizer == "adamw"
    assert epochs(suite, profile="short") == [12, 12]
    assert epochs(suite, overrides=["train.epochs=2"]) == [2, 2]
    (tmp_path / "parent.yaml").write_text(suite)
    assert epochs("extends: parent.yaml\ntrain: {epochs: 30}") == [30, 5]
    assert epochs("extends: parent.yaml\nprofile: demo") == [2, 2]
    demo = load(f"profile: demo\neval: {{split: test, protocol: visdrone}}\n{ONE}")
    assert demo.variants[0].settings.eval.changed() == {"every": 1}


def test_an_override_without_effect_is_refused_or_named(load, tmp_path):
    (tmp_path / "mine.py").write_text("class Mine: ...")
    mixed = "variants: [{name: A}, {name: B, model: {detector: '%s'}}]"
    with pytest.raises(BadInputError, match=r"model\.scale has no effect on mine\.py:Mine"):
        load(mixed % "mine.py:Mine", overrides=["model.scale=s"])
    with pytest.raises(BadInputError, match=r"model\.options has no effect on any row"):
        load(ONE, overrides=["model.options={a: 1}"])
    suite = load(mixed % "yolo11n", overrides=["train.lr=0.1", "train.epochs=2"])
    assert [row.unused_overrides for row in suite.variants] == [(), ("train.lr",)]


def test_a_suites_profile_gives_way_to_the_commands(load):
    assert load(f"profile: Short\n{ONE}").variants[0].settings.train.epochs == 12
    assert load(f"profile: short\n{ONE}", profile="paper").variants[0].settings.train.epochs == 300


def test_another_detector_cannot_be_given_our_assignment(load):
    with pytest.raises(BadInputError, match=r"assignment has no effect on yolo11n\. Remove it"):
        load("variants: [{name: A, model: {detector: yolo11n}, train: {assignment: nearest}}]")


def test_no_break_spaces_from_a_web_page_are_spaces(load):
    text = "data: my\xa0data\nvariants:\n  - name: A\n    model: {scale: n, rr: false}\n"
    assert load(text.replace(" ", "\xa0")) == load(text)
    assert load(text).data.name == "my\xa0data"
