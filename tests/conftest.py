"""Settings for the whole suite: Hypothesis profiles, and a kernel cache of the suite's own."""

import os

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of the narrow types)
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

_PATIENT = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_PATIENT)
settings.register_profile("long", max_examples=2000, **_PATIENT)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
# Hypothesis also draws the constants of whichever modules have been imported so far. A seeded
# test would then depend on the tests that ran before it.
providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "REFCOMP_CACHE_DIR" not in os.environ:
            patch.setenv("REFCOMP_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture
def compiled(monkeypatch):
    """Each plan that is compiled during the test."""
    from refcomp.graph import session

    plans, compile_trace = [], session.compile_trace

    def recording(*arguments, **options):
        executor = compile_trace(*arguments, **options)
        plans.append(executor.plan)
        return executor

    monkeypatch.setattr(session, "compile_trace", recording)
    return plans
