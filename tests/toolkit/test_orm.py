"""Rows of a real ORM, which follows each instance and refers to it only weakly."""

import pytest

from legionpy import tool

PEOPLE = """
from sqlalchemy import ForeignKey, StaticPool, create_engine, event, select, text
from sqlalchemy.orm import (
    DeclarativeBase, Mapped, MappedAsDataclass, Session, mapped_column, relationship,
)

__all__ = ["User", "Address", "user", "users", "save", "commit", "rollback"]

class Base(MappedAsDataclass, DeclarativeBase): pass

class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    name: Mapped[str]
    addresses: Mapped[list["Address"]] = relationship(default_factory=list)
    def rename(self, name: str): self.name = name

class Address(Base):
    __tablename__ = "addresses"
    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    city: Mapped[str]
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), init=False)

engine = create_engine("sqlite://", poolclass=StaticPool)
Base.metadata.create_all(engine)
session = Session(engine)
session.add_all([User("ann", [Address("Oslo")]), *(User("other") for _ in range(100))])
session.commit()
queries = []
event.listen(engine, "before_cursor_execute", lambda *told: queries.append(told[2]))

def user(id: int) -> User: return session.get(User, id)
def users() -> list[User]: return list(session.scalars(select(User)))
def save(user: User): session.add(user); session.commit()
def commit(): session.commit()
def rollback(): session.rollback()
def stored():
    query = "select name, city from users join addresses on user_id = users.id order by 1, 2"
    return [tuple(row) for row in session.execute(text(query))]
"""
BEFORE = [("ann", "Oslo")]


@pytest.fixture
def people(load):
    module = load(people=PEOPLE)
    yield module
    module.session.close()
    module.engine.dispose()


@pytest.mark.parametrize(
    ("code", "name", "stored"),
    [
        ("u.rename('bo')\ncommit()", "bo", [("bo", "Oslo")]),
        ("u.rename('bo')\nrollback()", "ann", BEFORE),
        ("u.name = 'bo'\nsave(u)", "bo", [("bo", "Oslo")]),
        ("u.addresses[0].city = 'Rome'\nsave(u)", "ann", [("ann", "Rome")]),
        ("u.addresses.append(Address('Rome'))\nsave(u)", "ann", [*BEFORE, ("ann", "Rome")]),
        (
            "u = User('x', [Address('Rome')])\nu.name = 'bo'\nsave(u)",
            "bo",
            [*BEFORE, ("bo", "Rome")],
        ),
    ],
)
def test_a_row_is_changed_as_in_python(people, sandbox, code, name, stored):
    assert sandbox(people).value(f"from people import *\nu = user(1)\n{code}\nu.name") == name
    assert people.stored() == stored


def test_an_edit_that_the_session_never_saw_fails_the_step(people, sandbox):
    assert "only in the sandbox" in sandbox(people).error(
        "people.user(1).name = 'x'\npeople.commit()"
    )
    assert people.stored() == BEFORE


def test_no_edit_reaches_a_row_under_a_rule_or_through_an_input(people, sandbox):
    edit = "u.name = 'x'\npeople.save(u)"
    sandbox(tool(people, exclude=["rollback"])).refuses(
        f"u = people.user(1)\n{edit}", "can't be changed by assigning"
    )
    sandbox(people).refuses(edit, "changed copy of a User", inputs={"u": people.user(1)})
    assert people.stored() == BEFORE


def test_a_commit_does_not_read_every_row_again(people, sandbox):
    box = sandbox(people)
    box.value("everyone = people.users()")
    people.queries.clear()
    box.value("people.commit()")
    assert 0 < len(people.queries) < 50
