import pytest

from support.projects import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "site")
    yield project
    project.close(within=tmp_path)
