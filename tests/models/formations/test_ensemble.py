import ctypes
import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from squadsense_models.formations import Ensemble, ModelError
from squadsense_models.formations.classifier import SHIPPED
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.learning import collect_poses
from squadsense_models.nn import choose_device

needs_gpu = pytest.mark.skipif(choose_device("auto") != "cuda", reason="there is no CUDA GPU, or no torch for it")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "model")


@pytest.fixture(scope="module")
def poses(ensemble):
    return collect_poses(list(gamepad_sessions(2, seed=1)))[0]


def edit_card(folder, **changes):
    card = folder / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | changes))


def live(poses, seconds=0.3):
    return dataclasses.replace(poses, seconds=np.full(len(poses), seconds))


def agreement(one, other):
    return (one.argmax(axis=1) == other.argmax(axis=1)).mean()


def test_serving_on_a_cpu_imports_nothing_heavy_that_it_does_not_need():
    script = """
import sys
from squadsense_models.formations import Ensemble
assert not {"torch", "onnxruntime", "sklearn", "matplotlib", "scipy.optimize"} & set(sys.modules)
Ensemble.load(device="cpu")
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_model_imports_and_runs_where_no_compiled_code_can_be_kept():
    script = """
from numba.core import caching
caching.CacheImpl._locator_classes.clear()
import numpy as np
from squadsense_models.formations.simulate import plan_route
assert plan_route(0j, 1j, np.array([9j]), 127.0, 1.0).points[2] == 2j
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_without_a_driver_auto_means_cpu_and_torch_is_not_asked(monkeypatch):
    def no_such_library(name):
        raise OSError(name)

    monkeypatch.setattr(ctypes, "CDLL", no_such_library)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert choose_device("auto") == "cpu"
    with pytest.raises(ModelError, match="no NVIDIA driver"):
        choose_device("cuda")


@pytest.mark.parametrize("name", ["ensemble.onnx", "ensemble.safetensors", "student.npz"])
def test_the_version_covers_every_file_of_weights(ensemble, folder, name):
    weights = bytearray((folder / name).read_bytes())
    if name == "student.npz":
        np.savez(
            folder / "student.npz", **ensemble.student.layers._asdict() | {"output": -ensemble.student.layers.output}
        )
    else:
        weights[len(weights) // 2] ^= 1
        (folder / name).write_bytes(weights)
    assert Ensemble.load(folder, "cpu").version != ensemble.version


def test_a_folder_with_only_a_card_and_a_graph_is_served_by_its_networks_alone(ensemble, folder, poses):
    card = json.loads((folder / "card.json").read_text())
    del card["student_threshold"]
    (folder / "card.json").write_text(json.dumps(card))
    (folder / "student.npz").unlink()
    (folder / "ensemble.safetensors").unlink()
    some = poses.part(0, 50)
    np.testing.assert_array_equal(Ensemble.load(folder, "cpu").probabilities(live(some)), ensemble.probabilities(some))


def test_the_networks_get_what_the_student_is_unsure_of_and_more_as_ticks_slow(ensemble, poses):
    some = poses.take(np.arange(0, len(poses), 3))
    networks, student = ensemble.probabilities(some), ensemble.student.probabilities(some)
    shares = []
    for seconds in (0.25, 1, 2):
        answers = ensemble.probabilities(live(some, seconds))
        passed_on = (answers == networks).all(axis=1)
        np.testing.assert_array_equal(answers[~passed_on], student[~passed_on])
        assert passed_on[student.max(axis=1) <= ensemble.student.threshold].all()
        assert agreement(answers, networks) > 0.96
        shares.append(passed_on.mean())
    assert 0 < shares[0] < 0.1
    assert shares[0] < shares[1] < shares[2] == 1


def test_the_student_answers_for_a_busy_squad_that_is_between_two_shapes(ensemble, poses):
    unsettled = dataclasses.replace(live(poses), unsettled=True)
    np.testing.assert_array_equal(ensemble.probabilities(unsettled), ensemble.student.probabilities(poses))


def test_ticks_that_are_quick_and_slow_get_the_same_answers_together_as_apart(ensemble, poses):
    some, quick = poses.part(0, 40), np.arange(40) % 3 == 0
    together = ensemble.probabilities(dataclasses.replace(some, seconds=np.where(quick, 0.3, 5.0)))
    np.testing.assert_array_equal(together[quick], ensemble.probabilities(live(some, 0.3))[quick])
    np.testing.assert_array_equal(together[~quick], ensemble.probabilities(live(some, 5.0))[~quick])


def test_the_version_follows_the_content_and_not_the_place(ensemble, folder):
    assert Ensemble.load(folder, "cpu").version == ensemble.version
    edit_card(folder, temperature=2.0)
    assert Ensemble.load(folder, "cpu").version != ensemble.version


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "Cannot read .*card.json.*formations train"),
        (lambda folder: (folder / "ensemble.onnx").unlink(), "Cannot read .*ensemble.onnx"),
        (lambda folder: (folder / "ensemble.onnx").write_text("version https://git-lfs"), "ensemble.onnx is damaged"),
        (lambda folder: (folder / "card.json").write_text("{"), "card.json is damaged"),
        (lambda folder: (folder / "student.npz").unlink(), "Cannot read .*student.npz"),
        (lambda folder: (folder / "student.npz").write_text("version https://git-lfs"), "student.npz is damaged"),
        (lambda folder: os.truncate(folder / "student.npz", 9000), "student.npz is damaged"),
        (lambda folder: edit_card(folder, labels=["a", "b"], student_threshold=None), "onnx .*not match the labels"),
        (lambda folder: edit_card(folder, labels=["a", "b"]), "does not match the labels"),
        (lambda folder: edit_card(folder, format=4, raster="new"), "format 4.*Upgrade"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_with_the_fix(folder, spoil, message):
    spoil(folder)
    with pytest.raises(ModelError, match=message):
        Ensemble.load(folder, "cpu")


def test_an_unknown_device_is_refused():
    with pytest.raises(ModelError, match="auto, cpu or cuda"):
        Ensemble.load(device="gpu")


@pytest.mark.parametrize(("device", "threads"), [("cpu", 1), ("cpu", 2), pytest.param("cuda", 1, marks=needs_gpu)])
def test_a_pose_gets_exactly_the_same_probabilities_in_any_batch(poses, device, threads):
    ensemble = Ensemble.load(device=device, threads=threads)
    for taken_as in (live, lambda poses: poses):
        alone = [ensemble.probabilities(taken_as(poses.part(i, i + 1)))[0] for i in range(140)]
        for size in (5, 140, len(poses) if device == "cuda" else 300):
            np.testing.assert_array_equal(alone[:size], ensemble.probabilities(taken_as(poses.part(0, size)))[:140])


@needs_gpu
def test_cuda_gives_the_same_labels_as_the_cpu(ensemble, poses):
    on_gpu = Ensemble.load()
    assert (on_gpu.device, on_gpu.version) == ("cuda", ensemble.version)
    assert agreement(on_gpu.probabilities(poses), ensemble.probabilities(poses)) >= 0.995
