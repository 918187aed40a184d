from importlib.metadata import version

from harness import depthrig


def test_the_version_is_told():
    assert depthrig("--version").stdout == f"depthrig {version('depthrig')}\n"
