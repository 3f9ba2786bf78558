"""A file that is not whole gets a clear error, and one that loads is safe to predict from."""

import contextlib
import copy
import hashlib
import io
import json
import os
import pickle
import warnings
import zipfile
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from tests.io.zoo import NAMES, NEW, TODAY, fitted, saved, score, score_cohort


@cache
def content_of(name):
    _, model, recipe, _, _ = fitted(name)
    return saved(model, recipe=recipe, include_data=True)


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, *, sealed=True, method=zipfile.ZIP_STORED, **manifest):
    """Return a zip of some members; if `sealed`, with their right checksums."""
    stated = json.loads(members["manifest.json"]) | manifest
    if sealed:
        others = (name for name in members if name != "manifest.json")
        stated["sha256"] = {name: hashlib.sha256(members[name]).hexdigest() for name in others}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in (members | {"manifest.json": json.dumps(stated)}).items():
            archive.writestr(name, content)
    return io.BytesIO(buffer.getvalue())


def edited(name, edit):
    members = members_of(content_of(name))
    description = json.loads(members["model.json"])
    edit(description["model"])
    return zipped(members | {"model.json": json.dumps(description).encode()})


def test_paths_and_file_objects(tmp_path):
    _, model, recipe, _, _ = fitted("cox")
    path = tmp_path / "model.sjm"
    sj.save(model, str(path), recipe=recipe)
    with open(tmp_path / "other", "wb") as stream:
        sj.save(model, stream, recipe=recipe)
    assert path.read_bytes() == (tmp_path / "other").read_bytes()
    with open(path, "rb") as stream:
        assert_frame_equal(score("cox", sj.load(stream), sj.load_recipe(stream)), score("cox", model, recipe))

    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    assert sj.load(Pipe(path.read_bytes())).terms_ == sj.load(path).terms_
    with pytest.raises(FileNotFoundError):
        sj.load(tmp_path / "absent.sjm")
    with pytest.raises(FileNotFoundError, match="no folder"):
        sj.save(model, tmp_path / "absent" / "model.sjm")
    with open(path) as text, pytest.raises(TypeError, match='"rb"'):
        sj.load(text)
    with pytest.raises(sj.ModelFileError, match="no recipe"):
        sj.load_recipe(io.BytesIO(saved(model)))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    # Open before the save and without waiting, so that a failure cannot hang. The file fits the buffer.
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        sj.save(fitted("published")[1], pipe)
        assert reader.read() == saved(fitted("published")[1])
    assert pipe.is_fifo()
    with pytest.raises(OSError, match="irectory"):
        sj.save(fitted("published")[1], tmp_path)


def test_metadata():
    model, notes = (
        fitted("cox")[1],
        {"version": "1.2", "alert": {"at": np.float64(0.2), "wards": ("A", None)}},
    )
    content = saved(model, metadata=notes)
    assert sj.load_metadata(io.BytesIO(content)) == {
        "version": "1.2",
        "alert": {"at": 0.2, "wards": ["A", None]},
    }
    assert sj.load_metadata(io.BytesIO(saved(model))) == {}
    for wrong in ({1: "a"}, {"a": np.nan}, {"a": {1, 2}}, {"a": model}, ["a"]):
        with pytest.raises(TypeError, match="metadata"):
            saved(model, metadata=wrong)
    with pytest.raises(sj.ModelFileError, match="checksum of metadata"):
        sj.load_metadata(zipped(members_of(content) | {"metadata.json": b"{}"}, sealed=False))


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path, other = tmp_path / "model.sjm", fitted("gamma")[1]
    sj.save(fitted("cox")[1], path)
    path.chmod(0o600)
    before, mode = path.read_bytes(), path.stat().st_mode

    def full_disk(_):
        raise OSError("No space left on device")

    with pytest.raises(TypeError, match="lambda"):
        sj.save(copy.copy(other).set_params(formula=lambda: 0), path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        sj.save(other, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
    sj.save(other, path)
    assert (sj.load(path).cluster, path.stat().st_mode) == ("centre", mode)


def test_each_kind_of_bad_file_is_told_apart():
    content = content_of("cox")
    members, array = members_of(content), io.BytesIO()
    np.savez(array, x=np.zeros(3))
    changed = members["model.json"].replace(b'"estimate":', b'"estimate": ', 1)
    for file, message in [
        (io.BytesIO(), "cut short"),
        (io.BytesIO(content[:-10]), "cut short"),
        (io.BytesIO(pickle.dumps([1])), "not a model file"),
        (array, "not a model file"),
        (zipped(members | {"model.json": changed}, sealed=False), "checksum of model.json"),
        (zipped(members | {"extra.py": b""}, sealed=False), "members"),
        (zipped(members, version=3), r"version 3.*Upgrade"),
        (zipped(members, version="1"), "no valid version"),
        (zipped(members, method=zipfile.ZIP_BZIP2), "neither stored nor deflated"),
        (zipped(members | {"model.json": b"[" * 100_000}), "valid model"),
    ]:
        for read in (sj.load, sj.load_recipe):
            with pytest.raises(sj.ModelFileError, match=message):
                read(file)


def test_a_file_past_the_limit_is_refused_before_it_is_unpacked(monkeypatch):
    members, opened, real = members_of(content_of("cox")), [], zipfile.ZipFile.open
    large = zipped(
        members | {"arrays.bin": members["arrays.bin"] + bytes(2**21)}, method=zipfile.ZIP_DEFLATED
    )
    assert sj.load(large).terms_
    monkeypatch.setattr(
        zipfile.ZipFile, "open", lambda self, info: opened.append(info.filename) or real(self, info)
    )
    with pytest.raises(sj.ModelFileError, match=r"too large.*max_bytes=1_048_576"):
        sj.load(large, max_bytes=2**20)
    with pytest.raises(sj.ModelFileError, match=r"model\.json is too large"):
        sj.load(io.BytesIO(content_of("cox")), max_bytes=sum(map(len, members.values())))
    assert set(opened) == {"manifest.json"}


def put(*path):
    def edit(entry):
        for key in path[:-2]:
            entry = entry[key]
        entry[path[-2]] = path[-1]

    return edit


HAZARD = ("fitted", "hazards", 0)
MARKER = ("fitted", "specification", "markers", 0, "marker")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("cox", put(*HAZARD, "place", "0"), "hazards/0/place must be a whole number"),
        ("cox", put(*HAZARD, "covariates", "level", "nan"), "covariates, it must have finite centres"),
        ("cox", put(*HAZARD, "baseline", "jump", "shape", [3]), "one value for each jump"),
        ("cox", put(*HAZARD, "baseline", "stratum", "type", "float64"), "stratum must be an array of int"),
        ("cox", put(*HAZARD, "baseline", "time", "offset", 10**9), "inside the stored arrays"),
        ("cox", put(*HAZARD, "frailty", "law", "record", "step"), "law/record must be one of"),
        ("cox", put("model", "os.system"), "model must be one of"),
        ("cox", put("options", "n_jobs", 10**9), "n_jobs must be from"),
        ("states", put("fitted", "encoding", "transitions", "pairs", 0, [9, 9]), "distinct transitions"),
        ("recurrences", put(*HAZARD, "frailty", "law", "events", []), "finite parameters"),
        ("joint_counts", put(*MARKER, "family", "poisson"), "finite parameters"),
        ("joint_counts", put(*MARKER, "name", "other"), "the model's markers"),
        ("joint_published", put("fitted", "integration", "support", "points", "shape", [3, 2]), "support"),
        ("search", put("options", "cv", "folds", "cross_validate"), "folds must be one of"),
        (
            "random_search",
            put("options", "param_distributions", "pairs", 0, 1, "distribution", "test"),
            "SciPy",
        ),
        ("landmark", put("steps", 2, "step", "fitted", "model", "causes", [1, 3]), "its own causes"),
    ],
)
def test_a_wrong_description_is_refused_at_its_place(name, edit, message):
    with pytest.raises(sj.ModelFileError, match=message):
        sj.load(edited(name, edit))


def test_steps_that_are_not_what_save_writes_are_refused():
    members = members_of(content_of("landmark"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as inner:
        for name, content in members_of(members["steps.skops"]).items():
            inner.writestr(name, content)
    for steps, message in [(buffer.getvalue(), "compressed twice"), (pickle.dumps([]), "cannot be read")]:
        with pytest.raises(sj.ModelFileError, match=message):
            sj.load(zipped(members | {"steps.skops": steps}))
    del members["steps.skops"]
    with pytest.raises(sj.ModelFileError, match="lacks the steps"):
        sj.load(zipped(members))


def seeded(n):
    return settings(max_examples=n, derandomize=True, deadline=None, database=None)


@seeded(300)
@given(st.randoms(use_true_random=True))
def test_damaged_bytes_give_an_error_or_the_same_model(random):
    content = bytearray(content_of("gamma"))
    # Most of a zip's structure is at its two ends.
    at = random.choice([random.randrange(len(content)), random.randrange(200), -random.randrange(1, 250)])
    size = random.randint(1, 8)
    content[at : at + size or None] = random.choice([random.randbytes(size), b"", b"\xff" * size])
    with contextlib.suppress(sj.ModelFileError):
        assert saved(sj.load(io.BytesIO(content))) == saved(sj.load(io.BytesIO(content_of("gamma"))))


ODD = [None, True, 0, 1, 2, -1, 7, 10**6, 10**30, -0.5, 1e-300, 1e300, "", "nan", "inf", "time", [], [0], {}]


def places(entry):
    keys = entry if isinstance(entry, dict) else range(len(entry)) if isinstance(entry, list) else ()
    for key in keys:
        yield entry, key
        yield from places(entry[key])


def mutate(description, random):
    everywhere = list(places(description))
    holder, key = random.choice(everywhere)
    value, how = holder[key], random.randrange(5)
    if how == 0:
        del holder[key]
    elif how == 1 and isinstance(holder, list):
        holder.insert(key, copy.deepcopy(value))
    elif how == 2 and type(value) in (int, float):
        holder[key] = value + random.choice([-8, -1, 1, 8])
    elif how == 3:
        holder[key] = copy.deepcopy(random.choice([h[k] for h, k in everywhere if type(h[k]) is type(value)]))
    else:
        holder[key] = random.choice(ODD)


@cache
def patients(name):
    case, _, recipe, _, _ = fitted(name)
    return recipe.nest_visits(**case.tables(NEW), at=TODAY)[:4]


def check_altered(random):
    name = random.choice(NAMES)
    members = members_of(content_of(name))
    description, arrays = json.loads(members["model.json"]), bytearray(members["arrays.bin"])
    if arrays and random.random() < 0.2:
        at = 8 * random.randrange(len(arrays) // 8)
        arrays[at : at + 8] = np.array(random.choice([-1, 10**6, np.nan, np.inf, -1.0, 0.0, 1e300])).tobytes()
    else:
        mutate(description["model"], random)
    file = zipped(members | {"model.json": json.dumps(description).encode(), "arrays.bin": bytes(arrays)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = sj.load(file)
        except sj.ModelFileError:
            return "refused"
        try:
            risk = score_cohort(model, patients(name), fitted(name)[0].cause)["estimate"]
        except (ValueError, TypeError):
            # It may now be a valid model of other data, or have options that only a prediction reads.
            return "refused"
    assert risk.dropna().between(-1e-9, 1 + 1e-9).all(), name
    return "scored" if risk.notna().sum() >= n_scored(name) else "lost"


@cache
def n_scored(name):
    case, model, *_ = fitted(name)
    n = score_cohort(model, patients(name), case.cause)["estimate"].notna().sum()
    assert n
    return n


def test_an_altered_model_is_refused_or_predicts_safely():
    results = Counter(check_altered(Random(seed)) for seed in range(300))
    # A shorter follow-up or another landmark rightly leaves a patient unscored, but few changes are such.
    assert results["lost"] <= 6, results
    assert min(results["refused"], results["scored"]) >= 60, results


@seeded(100)
@given(st.randoms(use_true_random=True))
def test_an_altered_recipe_is_refused_or_is_a_recipe(random):
    members = members_of(content_of("states"))
    description = json.loads(members["model.json"])
    mutate(description["recipe"], random)
    with contextlib.suppress(sj.ModelFileError):
        assert isinstance(
            sj.load_recipe(zipped(members | {"model.json": json.dumps(description).encode()})), sj.Recipe
        )
