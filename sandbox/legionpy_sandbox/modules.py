"""The standard modules that only compute. Kept out of the policy, which a host needn't load."""

_NAMES = """
    abc array base64 binascii bisect calendar cmath collections collections.abc contextlib copy
    csv dataclasses datetime decimal difflib enum fractions functools hashlib heapq html
    html.entities html.parser io itertools json math numbers operator pprint random re statistics
    string struct textwrap time typing unicodedata urllib.parse uuid zoneinfo
"""
SAFE_MODULES = frozenset(_NAMES.split())
