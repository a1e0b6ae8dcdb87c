"""A town library's books, members and loans."""

import _data


def get_book(book_id: int) -> dict:
    """One book. Keys: id, title, author, genre, pages.

    Args:
        book_id: The book's id.
    """
    return _data.one(_data.BOOKS, book_id)


def list_books() -> list[dict]:
    """Every book. Keys: id, title, author, genre, pages."""
    return _data.copies(_data.BOOKS)


def list_members() -> list[dict]:
    """Every member. Keys: id, name, town."""
    return _data.copies(_data.MEMBERS)


def list_loans() -> list[dict]:
    """Every loan. Keys: id, book_id, member_id, days, fine."""
    return _data.copies(_data.LOANS)
