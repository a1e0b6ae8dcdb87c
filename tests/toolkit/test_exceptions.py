import importlib.util

from legionpy import Sandbox

SOURCE = """
class NotFound(KeyError):
    pass

def find(name: str) -> str:
    raise NotFound(name)
"""


def test_a_subclass_of_key_error_keeps_its_argument(tmp_path):
    (path := tmp_path / "finder.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("finder", path)
    spec.loader.exec_module(finder := importlib.util.module_from_spec(spec))
    code = "try:\n    finder.find('z')\nexcept finder.NotFound as e:\n    got = e.args, str(e)\ngot"
    with Sandbox([finder]) as box:
        assert box.run(code).value == (("z",), "'z'")
