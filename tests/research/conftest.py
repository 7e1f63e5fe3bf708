from tests.runs.conftest import runtime, train  # noqa: F401
