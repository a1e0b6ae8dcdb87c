"""What a snippet is told about a module, or a member of one, that it can't have."""

import sys
from collections.abc import Collection, Mapping

from legionpy_sandbox.guest.language import not_allowed
from legionpy_sandbox.modules import SAFE_MODULES
from legionpy_sandbox.spelling import first_few, near_miss

_NO_PROCESSES = "There are no other programs here."
_INSTEAD = {
    "pickle marshal shelve dbm": "Keep data in variables, which last between steps, or use json.",
    "subprocess pty signal": _NO_PROCESSES,
    "requests httpx aiohttp urllib urllib3 http socket ssl smtplib ftplib": (
        "There is no network here, except through tools."
    ),
    "threading multiprocessing": (
        "Use parallel(function, items) or concurrent.futures to overlap tool calls."
    ),
    "pytz dateutil": "Use datetime and zoneinfo.",
    "xml": "Use xml.etree.ElementTree.",
    "sqlite3": "It needs the kernel's jail, which is not whole on this machine.",
}
_STARTS_A_PROCESS = ("exec", "fork", "kill", "popen", "posix_spawn", "spawn", "system", "which")

# Stored steps may have printed these, so they stay as they are.
_FIRST_INSTEAD = {
    "sys": "Use print() for sys.stdout, and math.inf for sys.maxsize. ",
    "ast": "Use json.loads() or eval() for ast.literal_eval(). ",
    "pickle marshal shelve sqlite3": "Keep data in variables, which last between steps. ",
    "secrets": "Use random or uuid. ",
    "inspect": "Use help() and dir(). ",
    "os subprocess shutil pathlib glob tempfile": "There are no files or processes here. ",
    "requests httpx aiohttp urllib http socket": "There is no network here. ",
    "threading multiprocessing concurrent": "Use parallel(function, items) to overlap tool calls. ",
    "pytz dateutil": "Use datetime and zoneinfo. ",
    "traceback logging warnings": "Use print(). ",
}


def for_module(name: str, libraries: Collection[str], known: Collection[str]) -> str:
    root = name.partition(".")[0]
    refusal = f"{name!r} can't be imported in the sandbox."
    if instead := _advice(root, _INSTEAD):
        return f"{refusal} {instead}"
    if root in libraries or root in sys.stdlib_module_names:
        return refusal
    if not_allowed.is_installed(root):
        return not_allowed.how_to_allow(root)
    others = f" The libraries here: {first_few(sorted(libraries), 8)}." if libraries else ""
    return refusal + (near_miss(name, known) or f" {not_allowed.NO_INSTALLING}{others}")


def for_member(path: str, name: str) -> str:
    if name.startswith("_") or not hasattr(sys.modules.get(path), name):
        return f"module {path!r} has no attribute {name!r}"
    is_for_a_process = path in ("os", "shutil") and name.startswith(_STARTS_A_PROCESS)
    advice = f". {_NO_PROCESSES}" if is_for_a_process else ""
    return f"{path}.{name} is not available in the sandbox{advice}"


def with_all_choices(name: str, extras: Collection[str]) -> str:
    """The refusal under the first rules."""
    instead = _advice(name.partition(".")[0], _FIRST_INSTEAD)
    return f"{name!r} can't be imported in the sandbox. {instead}{all_choices(extras)}"


def all_choices(extras: Collection[str]) -> str:
    names = [*sorted({*extras} - SAFE_MODULES), *sorted(SAFE_MODULES)]
    return f"You can import: {', '.join(names)}"


def _advice(root: str, table: Mapping[str, str]) -> str:
    return next((text for roots, text in table.items() if root in roots.split()), "")
