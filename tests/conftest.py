import importlib.metadata
import os
import sys
from pathlib import Path

import hypothesis
import pytest

from medic_jax.runtime.allocator import collect_rarely

os.environ["JAX_PLATFORMS"] = "cpu"  # Even where there is a GPU. Subprocesses inherit it.
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
# The models are tiny, so optimising their code takes far longer than running it.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes "
    "--xla_cpu_parallel_codegen_split_count=1"
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones abort on this flag.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # They are a tenth of a tiny run.
os.environ["NO_GCE_CHECK"] = "true"
collect_rarely()

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50)
hypothesis.settings.load_profile("quick")

SHARED = Path(os.environ.get("MEDIC_TEST_DATA") or Path(__file__).parents[2] / "shared")
ABSENT = {
    "reference/vectors": "the authors' reference vectors are absent",
    "data": "the real data is absent",
}


def _shared(name):
    if not (SHARED / name).is_dir():
        pytest.skip(ABSENT[name])
    return SHARED / name


@pytest.hookimpl(wrapper=True, tryfirst=True)  # So that the line follows pytest's own summary.
def pytest_terminal_summary(terminalreporter):
    """Says how many tests were skipped for want of files that the project cannot distribute."""
    result = yield
    # Under xdist the fixtures run in other processes, so the count comes from the reports.
    skips = [str(report.longrepr[2]) for report in terminalreporter.stats.get("skipped", [])]
    counts = {name: skips.count(f"Skipped: {reason}") for name, reason in ABSENT.items()}
    if names := [name for name, count in counts.items() if count]:
        total = sum(counts.values())
        terminalreporter.write_line(
            f"{total} {'test was' if total == 1 else 'tests were'} skipped: "
            f"{' and '.join(ABSENT[name] for name in names)}. Set MEDIC_TEST_DATA to a folder "
            f"with {' and '.join(f'{name}/' for name in names)} (see docs/design.md).",
            yellow=True,
        )
    return result


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files from the paper's datasets."""
    return _shared("data")


@pytest.fixture(scope="session")
def vectors():
    """The folder of weights, inputs and outputs recorded from the authors' PyTorch models."""
    return _shared("reference/vectors")


def _pretrained(name):
    from medic_jax.errors import UserError
    from medic_jax.vision.encoders import EXTRACTORS

    try:
        EXTRACTORS[name].locate(EXTRACTORS[name].default_weights)
    except UserError as error:
        pytest.skip(f"The weights of {name} are out of reach: {error}")


@pytest.fixture(scope="session")
def resnet18():
    """Downloads the weights, once."""
    _pretrained("resnet18")


@pytest.fixture(scope="session")
def resnet50():
    _pretrained("resnet50")


@pytest.fixture(scope="session")
def photo_networks():
    _pretrained("dinov2_small")
    _pretrained("siglip")


@pytest.fixture(scope="session")
def new_cache(tmp_path_factory):
    """Makes an empty cache, but for the compiled programs, which all workers of a run share."""
    base = tmp_path_factory.getbasetemp()
    compiled = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    compiled.mkdir(exist_ok=True)

    def make():
        cache = tmp_path_factory.mktemp("cache")
        (cache / "compiled").symlink_to(compiled)
        return cache

    return make


@pytest.fixture(scope="session", autouse=True)
def _private_cache(new_cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDIC_CACHE_DIR", str(new_cache()))
        yield


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Works in `tmp_path`. Gives a function that forgets all plug-ins, as a new process would."""
    import medic_jax.datasets.registry
    import medic_jax.experiment.resolve  # noqa: F401 (These two import every registry.)
    from medic_jax.plugins.registry import REGISTRIES, SETTINGS

    def forget():
        for table, entries in saved:
            table.clear()
            table.update(entries)
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        monkeypatch.setattr(sys, "path", list(path))

    saved, path = [(x, dict(x)) for x in (SETTINGS, *REGISTRIES.values())], list(sys.path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # It misses two edits in one second.
    forget()
    yield forget
    forget()


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """Where the browsers save files. Playwright gets no download event from Firefox."""
    return tmp_path_factory.mktemp("downloads")


# Not for the session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, downloads):
    from tests.support.browsers import launch

    with launch(request.param, downloads) as launched:
        yield launched
