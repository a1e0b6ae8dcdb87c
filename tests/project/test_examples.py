"""The larger examples, driven as their users would."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from legionpy import Image
from support.provider import Provider
from support.scripts import py, writes

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def support_app(monkeypatch, tmp_path):
    from fastapi.testclient import TestClient

    monkeypatch.setenv("SUPPORT_TOKENS", json.dumps({"ann": "7", "bob": "8", "sam": "staff"}))
    monkeypatch.setenv("SUPPORT_DATABASE", f"sqlite:///{tmp_path / 'shop.db'}")
    monkeypatch.syspath_prepend(EXAMPLES / "support_app")
    ours = ("app", "orders", "models", "rules")
    others = {name: sys.modules.pop(name) for name in ours if name in sys.modules}
    create_app = importlib.import_module("app").create_app
    yield lambda *snippets: TestClient(create_app(writes(*snippets), tmp_path / "support.db"))
    sys.modules["models"].engine.dispose()
    for name in ours:
        del sys.modules[name]
    sys.modules.update(others)


def as_user(name):
    return {"headers": {"Authorization": f"Bearer {name}"}}


def test_a_refund_waits_for_staff_across_a_restart_and_runs_as_the_customer(support_app):
    orders, models = sys.modules["orders"], sys.modules["models"]
    refund = "final_answer(orders.refund(1, 'broken').status.value)"
    anns = f"""
(order,) = orders.mine(Status.DELIVERED)
assert (order.id, order.product.name) == (1, "Kettle") and "payment_token" not in order
{refund}"""

    with support_app(anns, refund) as client:
        assert client.post("/messages", json={"text": "Hi"}, **as_user("eve")).status_code == 401
        for name in ("ann", "bob"):
            reply = client.post("/messages", json={"text": "Refund it."}, **as_user(name))
            assert reply.json()["status"] == "paused"
        assert client.post("/messages", json={"text": "Now!"}, **as_user("ann")).status_code == 409
        assert client.get("/approvals", **as_user("ann")).status_code == 403

    with support_app("final_answer('That order is not yours.')") as client:

        def approve(call):
            path = f"/approvals/{call['customer']}/{call['id']}"
            return client.post(path, json={"approve": True}, **as_user("sam"))

        bobs, anns = client.get("/approvals", **as_user("sam")).json()
        assert approve(bobs).json()["answer"] == "That order is not yours."
        assert orders.mine(7, models.Status.REFUNDED) == []
        assert approve(anns).json()["answer"] == "refunded"
        assert [order.refund_reason for order in orders.mine(7)] == ["broken", None]
        assert approve(anns).status_code == 404
        assert client.get("/messages", **as_user("ann")).json()[0]["answer"] == "refunded"


def test_an_order_as_the_answer_lacks_its_payment_token(support_app):
    with support_app("final_answer(orders.mine()[0])") as client:
        reply = client.post("/messages", json={"text": "My order?"}, **as_user("ann"))
    assert reply.json()["answer"]["product"]["name"] == "Kettle"
    assert "payment_token" not in reply.text


def test_the_analyst_returns_a_workbook_and_a_chart_across_a_restart(tmp_path):
    import pandas as pd

    def run(script, *words, snippets=()):
        with Provider([py(code) for code in snippets]) as provider:
            done = subprocess.run(
                [sys.executable, EXAMPLES / "csv_analyst" / script, *words],
                cwd=tmp_path,
                env=os.environ | provider.env,
                capture_output=True,
                text=True,
            )
        assert done.returncode == 0, done.stderr
        return done.stdout, provider.requests

    compare = """import numpy as np, pandas as pd
sales = pd.read_csv('sales.csv', parse_dates=['date'])
table = pd.read_excel('targets.xlsx', index_col='region')
table['revenue'] = (sales.units * sales.price).groupby(sales.region).sum()
table.to_excel('report.xlsx')
final_answer(len(sales))"""
    chart = """gap = table.revenue - table.target
gap.plot.bar(title='Gap').figure.savefig('gap.png')
with pd.ExcelWriter('report.xlsx', mode='a') as book:
    gap.rename('gap').to_excel(book, sheet_name='Gap')
final_answer(gap.idxmin())"""
    run("make_data.py")
    sales = pd.read_csv(tmp_path / "sales.csv")
    given, model = ["sales.csv", "targets.xlsx"], "--model=openai:any"
    printed, requests = run("main.py", "Compare.", *given, model, snippets=[compare])
    assert printed.endswith("report.xlsx\n200000\n")
    assert "'targets.xlsx' (" in requests[0].text
    for name in given:
        (tmp_path / name).unlink()

    assert run("main.py", "Chart.", model, snippets=[chart])[0].endswith("\nSouth\n")
    table, gap = pd.read_excel(tmp_path / "reports/report.xlsx", sheet_name=None).values()
    assert table.revenue.sum() == (sales.units * sales.price).sum()
    assert list(gap.gap) == list(table.revenue - table.target)
    assert Image.open(tmp_path / "reports/gap.png").media_type == "image/png"
