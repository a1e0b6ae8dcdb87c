"""Django and SQLAlchemy with no wrapper. Each program runs in a process of its own."""

import json
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.slow

DJANGO = {
    "crm/__init__.py": "",
    "crm/models.py": """
        from django.db import models
        class Customer(models.Model):
            name = models.CharField(max_length=50)
            password = models.CharField(max_length=50, default="hunter2-hash")
            def __str__(self): return self.name
        class Order(models.Model):
            class Status(models.TextChoices):
                OPEN = "open"
                PAID = "paid"
            customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
            total = models.DecimalField(max_digits=8, decimal_places=2)
            status = models.CharField(max_length=9, choices=Status.choices, default=Status.OPEN)
            def double(self): return self.total * 2
        """,
    "shop.py": """
        import os, django
        from django.conf import settings
        _is_new = not os.path.exists("shop.db")
        settings.configure(
            INSTALLED_APPS=["crm"],
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}},
        )
        django.setup()
        from django.db import connection
        from django.db.models import Count, QuerySet
        from django.utils.functional import SimpleLazyObject
        from django.utils.translation import gettext_lazy
        from crm.models import Customer, Order
        if _is_new:
            with connection.schema_editor() as _editor:
                _editor.create_model(Customer), _editor.create_model(Order)
            _ann = Customer.objects.create(name="ann")
            Order.objects.bulk_create([Order(customer=_ann, total=2) for _ in range(1200)])
        def orders() -> QuerySet[Order]: return Order.objects.select_related("customer")
        def order(id: int) -> Order: return Order.objects.get(pk=id)
        def customer() -> Customer: return Customer.objects.get()
        def counts(): return Customer.objects.annotate(n=Count("orders")).values()
        def loaded():
            Customer.objects.bulk_create([Customer(name="x") for _ in range(1200)])
            return Customer.objects.prefetch_related("orders").order_by("id")
        def add_order(customer): customer.orders.create(total=1), customer.refresh_from_db()
        def lazily(): return SimpleLazyObject(lambda: order(1)), gettext_lazy("Hello")
        def save(row):
            assert not row._state.adding
            row.save()
        def pay(order: Order):
            order.status = "paid"
            order.save()
        def status(id: int): return Order.objects.get(pk=id).status
        def _change(): Order.objects.update(total=3)
        """,
}
SQLALCHEMY = {
    "tables.py": """
        from decimal import Decimal
        from sqlalchemy import ForeignKey
        from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
        class Base(DeclarativeBase): pass
        class Customer(Base):
            __tablename__ = "customers"
            id: Mapped[int] = mapped_column(primary_key=True)
            name: Mapped[str]
            password: Mapped[str] = mapped_column(default="hunter2-hash")
            orders: Mapped[list["Order"]] = relationship(back_populates="customer")
            def __str__(self): return self.name
        class Order(Base):
            __tablename__ = "orders"
            id: Mapped[int] = mapped_column(primary_key=True)
            customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
            customer: Mapped[Customer] = relationship(back_populates="orders")
            total: Mapped[Decimal]
            status: Mapped[str] = mapped_column(default="open")
            def double(self): return self.total * 2
        """,
    "shop.py": """
        import os
        from sqlalchemy import create_engine, func, select, update
        from sqlalchemy.orm import Session, joinedload, selectinload
        from tables import Base, Customer, Order
        _is_new = not os.path.exists("shop.db")
        session = Session(create_engine("sqlite:///shop.db"))
        if _is_new:
            Base.metadata.create_all(session.bind)
            session.add(Customer(name="ann", orders=[Order(total=2) for _ in range(1200)]))
            session.commit()
            session.expunge_all()
        def orders(): return session.scalars(select(Order).options(joinedload(Order.customer)))
        def order(id: int) -> Order: return session.get(Order, id)
        def customer() -> Customer: return session.scalar(select(Customer))
        def counts():
            n = select(func.count(Order.id)).scalar_subquery().label("n")
            return session.execute(select(Customer.name, Customer.password, n))
        def loaded():
            session.add_all([Customer(name="x") for _ in range(1200)])
            return session.scalars(select(Customer).options(selectinload(Customer.orders)))
        def add_order(customer): customer.orders.append(Order(total=1))
        def save(row):
            assert row in session
            session.commit()
        def pay(order: Order):
            order.status = "paid"
            session.commit()
        def status(id: int): return session.scalar(select(Order.status).where(Order.id == id))
        def _change():
            session.execute(update(Order).values(total=3))
            session.commit()
        """,
}
PRELUDE = """
import asyncio, json, shop
from legionpy import Agent, Sandbox, tool
from legionpy.testing import ScriptedModel
def show(step): print(json.dumps(step.error.message if step.error else step.text))
def agent(*codes):
    model = ScriptedModel([f"```python\\n{code}\\n```" for code in codes])
    return Agent(model, tools=[tool(shop, needs_approval=["pay"])], store="runs.db")
"""


@pytest.fixture(params=[DJANGO, SQLALCHEMY], ids=["django", "sqlalchemy"])
def run(request, tmp_path):
    for name, source in request.param.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))

    def run(program):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    run.is_django = request.param is DJANGO
    return run


def test_rows_are_data_and_only_the_tools_functions_change_them(run):
    snippets = {
        "os_ = shop.orders()\nint(sum(o.total for o in os_))": "2400",
        "{o.customer.name for o in os_}, os_.count()": "({'ann'}, 1200)",
        "o = shop.order(1)\no.id, o == os_.first(), isinstance(o, Order)": "(1, True, True)",
        "c = o.customer\nstr(c), len(c.orders.all()), 'password' in c": "('ann', 1200, False)",
        "r = shop.counts()[0]\nr['n'], r['password']": "(1200, '**********')",
        "shop.pay(o)\no.status, shop.status(1)": "('paid', 'paid')",
        "o.status = 'void'\nshop.save(o)\nshop.status(1)": "'void'",
        "c.name = 'bo'\nshop.save(c)\nshop.customer().name": "'bo'",
    }
    refused = ["c.password", "c['password']", "o.save()", "o.delete()", "o.double()"]
    refused += ["os_.update(total=0)", "os_.delete()", "c.orders.append(o)", "Order(total=1)"]
    refused += ["Order.objects.all()", "o.status = 'lost'"]
    *results, listed, text = run(
        f"""
        with Sandbox([shop]) as box:
            for code in {list(snippets)}:
                show(box.run(code))
            for code in {refused}:
                print(json.dumps(box.run(code).error is not None))
            text = box.run("help(shop)").stdout
        with Sandbox([tool(shop, only=["order", "Order.double"])]) as box:
            show(box.run("int(shop.order(2).double())"))
        print(json.dumps(text))
        """
    )
    assert results == [*snippets.values(), *[True] * len(refused)]
    assert listed == "4"
    assert "customer: Customer" in text
    assert "password" not in text.partition("class Customer")[2]


def test_djangos_own_names_work(run):
    if not run.is_django:
        pytest.skip("These are Django's.")
    assert run(
        """
        with Sandbox([tool(shop, idempotent=["Order.save"])]) as box:
            show(box.run("o = shop.order(1)\\no.pk, o.status == Order.Status.OPEN"))
            show(box.run("try:\\n  shop.order(0)\\nexcept Order.DoesNotExist:\\n  n = 1\\nn"))
            show(box.run("o.status = Order.Status.PAID\\no.save()\\nshop.status(1)"))
        """
    ) == ["(1, True)", "1", "'paid'"]


def test_sync_calls_work_under_the_async_api_and_in_a_stream(run):
    code = "len(shop.orders()) + sum(parallel(lambda n: shop.order(n).id, [1, 2, 3]))"
    assert run(
        f"""
        async def main():
            async with Sandbox([shop]) as box:
                show(await box.arun({code!r}))
            with agent("final_answer({code})") as one:
                print((await one.arun("Go.")).output)
        asyncio.run(main())
        with agent("final_answer({code})") as one:
            print(list(one.stream("Go."))[-1].result.output)
        """
    ) == ["1206", 1206, 1206]


PAUSE = """
with agent("o = shop.orders()[4]\\nshop.pay(o)\\nfinal_answer(o.status)") as one:
    print(json.dumps(one.conversation("c").send("Pay.").pending[0].arguments["order"]["id"]))
"""
APPROVE = """
with agent("final_answer('refused')") as one:
    chat = one.conversation("c")
    print(json.dumps([chat.approve(chat.pending[0].id).output, shop.status(5)]))
"""


def test_after_an_approval_in_a_new_process_a_row_is_the_real_one(run):
    assert run(PAUSE) == [5]
    assert run(APPROVE) == [["paid", "paid"]]


def test_a_row_that_changed_while_a_person_decided_is_refused(run):
    run(PAUSE + "shop._change()")
    assert run(APPROVE) == [["refused", "open"]]


def test_relations_that_were_loaded_travel_with_their_rows_and_stay_current(run):
    snippets = {
        "cs = shop.loaded()\nsum(len(c.orders.all()) for c in cs)": "1200",
        "ann = cs[0]\nann.orders.all()[0].customer.name, len(repr(ann)) < 99": "('ann', True)",
        "shop.add_order(ann)\nann.orders.count()": "1201",
    }
    if run.is_django:
        snippets["o, text = shop.lazily()\no.get_status_display(), text"] = "('Open', 'Hello')"
        snippets["Order.Status.PAID.label"] = "'Paid'"
    program = f"with Sandbox([shop]) as box:\n    for c in {list(snippets)}: show(box.run(c))"
    assert run(program) == list(snippets.values())
