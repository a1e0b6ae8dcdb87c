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
    for folder in (EXAMPLES, EXAMPLES / "support_app"):
        monkeypatch.syspath_prepend(folder)
    ours = ("app", "orders", "shop", "_shop_data")
    others = {name: sys.modules.pop(name) for name in ours if name in sys.modules}
    create_app = importlib.import_module("app").create_app
    yield lambda *snippets: TestClient(create_app(writes(*snippets), tmp_path / "support.db"))
    for name in ours:
        del sys.modules[name]
    sys.modules.update(others)


def as_user(name):
    return {"headers": {"Authorization": f"Bearer {name}"}}


def test_a_refund_waits_for_staff_across_a_restart_and_runs_as_the_customer(support_app):
    shop = sys.modules["shop"]
    order = shop.orders(customer_id=7, status="delivered")[0]["id"]
    refund = f"final_answer(orders.refund({order}, 'broken')['status'])"

    with support_app(refund, refund) as client:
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
        assert order not in [row["id"] for row in shop.orders(status="refunded")]
        assert approve(anns).json()["answer"] == "refunded"
        assert approve(anns).status_code == 404
        assert client.get("/messages", **as_user("ann")).json()[0]["answer"] == "refunded"


def test_the_analyst_turns_a_csv_file_into_a_chart(tmp_path):
    (tmp_path / "sales.csv").write_text("month,revenue\nJan,3\nFeb,5\nJan,4\n")
    draw = "sums = df.groupby('month').revenue.sum()\nsums.plot.bar(title='Revenue')"
    with Provider([py(draw), py("final_answer(f'{sums.idxmax()}: {sums.max()}')")]) as provider:
        command = [EXAMPLES / "csv_analyst/main.py", tmp_path / "sales.csv", "Chart.", "openai:any"]
        done = subprocess.run(
            [sys.executable, *command],
            env=os.environ | provider.env,
            capture_output=True,
            text=True,
        )
    assert done.stdout.startswith("Jan: 7\n"), done.stderr
    assert "revenue (int64)" in provider.requests[0].text
    assert Image.open(tmp_path / "sales.png").media_type == "image/png"
