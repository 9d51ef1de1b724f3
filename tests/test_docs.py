"""The README, the docs, their examples and the docstrings run."""

import doctest
import importlib
import os
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import refops
from refops.frontends.onnx.node import CONVERTERS
from refops.frontends.tflite.builtins import BUILTINS
from tests.conftest import THOROUGH
from tests.support.command import command  # noqa: F401
from tests.support.networks import classifier, classifier_file, samples
from tests.support.onnx_models import quantized, small_resnet
from tests.support.tensors import assert_same, host

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def example(name):
    return runpy.run_path(str(ROOT / "docs" / name))


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if "```" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_code_in_the_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(bytes(classifier_file()))
    if page.name == "onnx.md":
        Path("model.onnx").write_bytes(quantized(small_resnet(), "qdq", "int8").SerializeToString())
    np.save("sample.npy", samples(4)[0])
    np.save("samples.npy", samples(4))
    np.savez("device.npz", **{name: y.data for name, y in classifier().trace(samples(4)[0]).items()})
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("refops "):
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}
            assert subprocess.run([sys.executable, "-m", *line.split()], env=environment, check=False).returncode == 0


def test_the_readme_runs_on_what_a_clone_has(command):  # noqa: F811
    example("examples/faulty_device.py")["main"]()
    lines = [line for line in "".join(blocks(PAGES[0], "sh")).splitlines() if line.startswith("refops ")]
    results = [command(line.removeprefix("refops ")) for line in lines]
    assert [result.status for result in results] == [0, 0, 1, 0]
    assert "the padding holds the code 0" in results[2].printed
    assert refops.read_arithmetic("npu.toml").rescale.rounding == "floor"
    if not THOROUGH:  # the rest compiles for many seconds
        return
    names = {}
    exec(blocks(PAGES[0], "python")[0], names)
    with np.load("golden.npz") as golden:
        assert_same(names["ys"][99], list(golden.values()))
    assert any(np.any(gradient) for gradient in names["gradients"].values())


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()


def test_every_onnx_operator_is_listed():
    words = set(re.findall(r"\w+", (ROOT / "docs/onnx.md").read_text("utf-8")))
    assert {kind.rpartition(".")[2] for kind in CONVERTERS} <= words


def test_docstrings():
    modules = [
        importlib.import_module(m.name)
        for m in pkgutil.walk_packages(refops.__path__, "refops.")
        if "__main__" not in m.name
    ]
    failed, attempted = np.sum([doctest.testmod(module) for module in modules], axis=0)
    assert (failed, attempted > 5) == (0, True)


def test_the_references_are_current():
    reference = example("make_reference.py")
    assert len(reference["operators"]()) >= 55
    assert (ROOT / "docs/operators.md").read_text("utf-8") == reference["page"]()
    assert (ROOT / "docs/kernels.md").read_text("utf-8") == reference["kernels_page"]()
    assert set(BUILTINS) <= set(re.findall(r"\w+", (ROOT / "docs/tflite.md").read_text("utf-8")))


@pytest.mark.parametrize("name", [None, "grey.png", "odd.npy"])
def test_quickstart(name, tmp_path, capsys):
    Image.fromarray(samples(1).view(np.uint8).reshape(16, 24)).save(tmp_path / "grey.png")
    np.save(tmp_path / "odd.npy", samples(1)[0, 0, :7, :5])
    example("examples/quickstart.py")["main"](name and tmp_path / name)
    assert capsys.readouterr().out.count("equal") == 6


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_each_stage_of_the_quickstart_equals_armnn(backend, armnn):
    quickstart = example("examples/quickstart.py")
    x = quickstart["load"]()[:, 100:323, 200:424]
    for (op, to), (_, y, _) in zip(quickstart["stages"](x), quickstart["run_workloads"](x, backend), strict=True):
        assert_same(host(y), armnn(op, x, to=to))
        x = y


def test_fine_tuning_recovers_the_accuracy():
    scores, equal = example("examples/fine_tune.py")["main"]()
    assert scores["quantized"] < 0.8 < 0.92 < min(scores["float"], scores["fine-tuned"])
    assert equal


def test_the_cmsis_example_rounds_once():
    names = {}
    exec(blocks(ROOT / "docs/own-arithmetic.md", "python")[-1].replace("y = net(", "# "), names)
    codes, unit = np.arange(-128, 128), refops.Encoding("qasymm_s8", 1.0)
    x, one, to = unit.encode(codes), unit.encode([1]), refops.Encoding("qasymm_s8", 4.0)
    for operation, wanted in ("mul", (codes + 2) // 4), ("add", (codes + 3) // 4):
        y = refops.ops.ElementwiseBinary(operation=operation)(x, one, to=to, arithmetic=names["CMSIS_NN"])
        assert y.data.tolist() == wanted.tolist()


def test_the_debugging_example_prints_what_the_page_shows(command):  # noqa: F811
    example("examples/faulty_device.py")["main"]()
    for block in blocks(ROOT / "docs/debugging.md", "console"):
        line, shown = block.removeprefix("$ refops ").split("\n", 1)
        checker = doctest.OutputChecker()
        assert checker.check_output(shown, command(line).printed, doctest.ELLIPSIS), line


USE_THE_PACKAGE = """
import jax, numpy as np, refops, my_package
assert refops.arrays.backends.owner(my_package.array_api_strict.ones(1)) is my_package.adapter
x, gain = np.float32(np.random.default_rng(0).normal(size=(2, 3, 99)))
builder = refops.NetworkBuilder()
net = builder.build(builder.add(my_package.RmsNormalization(), builder.input("x", refops.TensorInfo(x.shape)), gain[0]))
np.testing.assert_allclose(net(x), x * gain[0] / np.sqrt(np.mean(np.float64(x) ** 2, -1, keepdims=True) + 1e-6), 1e-5)
for backend in "array_api_strict", "jax":
    assert net.compile(backend).map(x[None]).tobytes() == net(x).tobytes()
halve, s8 = refops.ops.Activation(function="linear", a=0.5), refops.Encoding("qasymm_s8", 1.0, 3)
assert halve(s8.encode([-3, 5]), to=s8, arithmetic=my_package.my_runtime).decode().tolist() == [-2, 2]
assert np.isfinite(jax.grad(lambda x: net(x).sum())(x)).all()
"""


def test_an_adapter_and_an_operator_from_another_package(tmp_path):
    page = ROOT / "docs/extending.md"
    (tmp_path / "my_package.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    (info := tmp_path / "my_package-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        blocks(page, "toml")[0].replace('"', "").replace("project.entry-points.", "")
    )
    assert subprocess.run([sys.executable, "-c", USE_THE_PACKAGE], cwd=tmp_path, check=False).returncode == 0
