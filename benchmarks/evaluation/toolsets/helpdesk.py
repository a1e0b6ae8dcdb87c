"""A help desk's tickets."""

import _data


def get_ticket(ticket_id: int) -> dict:
    """One ticket. Keys: id, team, agent, priority, minutes.

    Args:
        ticket_id: The ticket's id.
    """
    return _data.one(_data.TICKETS, ticket_id)


def list_tickets(page: int = 1) -> list[dict]:
    """One page of 100 tickets, or an empty list after the last page.

    Keys: id, team, agent, priority ("low", "normal" or "urgent"), minutes.

    Args:
        page: The page number, from 1.
    """
    if page < 1:
        raise ValueError("Pages are numbered from 1.")
    return _data.copies(_data.TICKETS[(page - 1) * 100 : page * 100])
