"""The standard modules that only compute. Kept out of the policy, which a host needn't load."""

# No tool may take one's name, and `allow=` adds nothing to them. Snippets also get those in
# guest/language/everyday.py, which give way to a tool or an allowed module of the same name.
_NAMES = """
    abc array base64 binascii bisect calendar cmath collections collections.abc contextlib copy
    csv dataclasses datetime decimal difflib enum fractions functools hashlib heapq html
    html.entities html.parser io itertools json math numbers operator pprint random re statistics
    string struct textwrap time typing unicodedata urllib.parse uuid zoneinfo
"""
SAFE_MODULES = frozenset(_NAMES.split())
