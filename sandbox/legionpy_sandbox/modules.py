"""The standard modules that snippets get. Kept out of the policy, which a host needn't load."""

# These only compute. No tool may take one's name, and `allow=` adds nothing to them.
_NAMES = """
    abc array base64 binascii bisect calendar cmath collections collections.abc contextlib copy
    csv dataclasses datetime decimal difflib enum fractions functools hashlib heapq html
    html.entities html.parser io itertools json math numbers operator pprint random re statistics
    string struct textwrap time typing unicodedata urllib.parse uuid zoneinfo
"""
SAFE_MODULES = frozenset(_NAMES.split())

# Narrow versions of these are built when a snippet first imports one. A tool of the same name
# takes its place, and `allow=` gives the whole module instead.
_EVERYDAY = """
    ast bz2 codecs colorsys concurrent.futures configparser email errno fnmatch glob graphlib gzip
    hmac inspect ipaddress logging lzma mimetypes os os.path pathlib queue secrets shlex shutil
    sqlite3 stat sys tarfile tempfile tomllib traceback types warnings xml.etree.ElementTree
    zipfile zlib
"""
EVERYDAY_MODULES = frozenset(_EVERYDAY.split())
