"""A bank's accounts and exchange rates, from a remote service."""

import _data


def get_account(number: str) -> dict:
    """One account. Keys: owner, balance (in euros).

    Args:
        number: The account number.
    """
    _data.connect()
    account = _data.ACCOUNTS[number]
    return {"owner": account["owner"], "balance": account["balance"]}


def list_payments(number: str) -> list[float]:
    """The amount of every payment made from an account.

    Args:
        number: The account number.
    """
    _data.connect()
    return list(_data.ACCOUNTS[number]["payments"])


def get_rate(currency: str) -> float:
    """How much of a currency one euro buys.

    Args:
        currency: A three-letter currency code.
    """
    _data.connect()
    return _data.EURO_RATES[currency]
