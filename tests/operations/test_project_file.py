import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eo_fill.config.project import MAX_BYTES, load_project
from eo_fill.core.errors import EoFillError

OUTPUT = '[layers.ozone]\nrole = "output"\nsource = "ozone.nc"\n'


def refusal(folder, content):
    file = folder / "project.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(EoFillError) as caught:
        load_project(file)
    assert str(file) in str(caught.value)
    return str(caught.value)


def test_a_project_may_have_outputs_alone_and_its_paths_follow_the_file(tmp_path, monkeypatch):
    (tmp_path / "project.toml").write_text(OUTPUT)
    monkeypatch.chdir(tmp_path.parent)
    project = load_project(tmp_path.name)
    assert (project.inputs, project.outputs) == ([], ["ozone"])
    assert project.archive_path == tmp_path / "archive.zarr"
    assert project.product_location == str(tmp_path / "product")


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "plain.toml").write_text(OUTPUT)
    (tmp_path / "notepad.toml").write_text(
        OUTPUT.replace('"output"', '"Output "'), encoding="utf-8-sig", newline="\r\n"
    )
    plain, notepad = (load_project(tmp_path / f"{name}.toml") for name in ("plain", "notepad"))
    assert notepad.layers == plain.layers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OUTPUT.replace("source", "sorce"), ["`layers.ozone.sorce`", "Did you mean `source`?"]),
        (OUTPUT.replace("layers", "layer"), ["`layer`", "Did you mean `layers`?"]),
        (OUTPUT + "[model]\nPreset = 'paper'", ["`model.Preset`", "Did you mean `preset`?"]),
        (OUTPUT + "[[layers.ozone.then]]\nsource = 'b'\nadjst = true", ["mean `adjust`?"]),
        (OUTPUT + "[compute]\nxyz = 1", ["`compute.xyz`", "scheduler, gpus, workers"]),
        (OUTPUT + "[model]\npreset = 'best'", ["`model.preset`", "'standard' or 'paper'"]),
        (OUTPUT + "[compute]\nworkers = 2\nscheduler = 'tcp://a:1'", ["`compute`", "`workers`"]),
        (OUTPUT.replace("output", "input"), ["nothing to fill"]),
        ("[layers.ozone]\nrole = 'output'", ["`layers.ozone.source` is missing"]),
        ("grid = 3\n" + OUTPUT, ["`grid` must be a table"]),
        ("", ["`layers` is missing"]),
        (OUTPUT + "size 3", ["not valid TOML", "line 4"]),
        ("a = " + "[" * 5000, ["not valid TOML"]),
        (OUTPUT.encode("utf-16"), ["not UTF-8"]),
        (b"#" * (MAX_BYTES + 1), ["over 1 MB"]),
    ],
    ids=lambda value: "" if isinstance(value, str | bytes) else value[0],
)
def test_a_fault_gets_one_line_that_names_it(tmp_path, text, expected):
    message = refusal(tmp_path, text)
    assert "\n" not in message
    assert all(part in message for part in expected), message


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(EoFillError, match=r"nowhere.toml does not exist.*eo-fill init"):
        load_project(tmp_path / "nowhere.toml")


def test_a_message_never_quotes_a_password(tmp_path):
    text = '[layers.ozone]\nrole = "output"\nsorce = "https://me:hunter2@127.0.0.1/ozone"'
    assert "hunter2" not in refusal(tmp_path, text)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    table=st.sampled_from(["grid", "model", "compute", "retrain", "product", "layers.other"]),
    key=st.sampled_from(["size", "bounds", "steps", "gpus", "providers", "then", "skip", "x"]),
    value=st.sampled_from(["1", "-1", "nan", "''", "[]", "[1, 'a']", "{a = 1}", "[{a = 1}]"]),
)
def test_any_key_and_value_is_accepted_or_explained(tmp_path_factory, table, key, value):
    file = tmp_path_factory.getbasetemp() / "random.toml"
    file.write_text(f"{OUTPUT}[{table}]\n{key} = {value}")
    try:
        assert load_project(file).outputs == ["ozone"]
    except EoFillError as error:
        assert f"`{table}" in str(error)
