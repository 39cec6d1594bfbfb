from tests.testdata.tabular.desk import desk  # noqa: F401
