from tests.data_sets.conftest import _own_data_sets, runtime  # noqa: F401
