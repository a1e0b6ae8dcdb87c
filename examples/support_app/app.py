"""A support agent inside FastAPI: customers chat, and staff approve their refunds.

pip install fastapi sqlalchemy uvicorn
export SUPPORT_TOKENS='{"token-a": "7", "token-b": "staff"}'    # a customer's id, or staff
uvicorn --factory --app-dir examples/support_app app:create_app
"""

import json
import os
from contextlib import asynccontextmanager
from typing import Annotated

import models
import orders
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import legionpy
from legionpy import Agent, RateLimit, Result, Runs, from_context, tool

STATUS_CODES = {
    legionpy.ConfigError: 400,
    legionpy.NotFoundError: 404,
    legionpy.BusyError: 409,
    legionpy.RateLimitError: 429,
}


def create_app(model=None, store="support.db") -> FastAPI:
    tokens = json.loads(os.environ["SUPPORT_TOKENS"])  # stands in for your own sign-in
    models.create_tables()
    own_orders = tool(
        orders,
        bind={"customer_id": from_context("customer_id")},
        read_only=["mine"],
        needs_approval=["refund"],
    )
    agent = Agent(
        model,
        name="support",
        instructions="You help a shop's customer with their orders.",
        tools=[own_orders],
        store=store,
        # Rebuilt from the identity, so a refund that staff approve still runs as the customer.
        context_for=lambda identity: {"customer_id": int(identity)},
        rate_limit=RateLimit(steps=200, concurrent_turns=2),
    )

    @asynccontextmanager
    async def lifespan(_):
        async with agent:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(legionpy.LegionError)
    def report(_, error):
        code = STATUS_CODES.get(type(error), 503)
        return JSONResponse({"detail": str(error) if code != 503 else "Try again later."}, code)

    def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        if bearer.credentials not in tokens:
            raise HTTPException(401)
        return tokens[bearer.credentials]

    def customer(user: Annotated[str, Depends(signed_in)]) -> str:
        if user == "staff":
            raise HTTPException(403)
        return user

    def staff(user: Annotated[str, Depends(signed_in)]) -> None:
        if user != "staff":
            raise HTTPException(403)

    def chat_of(customer_id: str) -> legionpy.Conversation:
        return agent.conversation(f"customer-{customer_id}", identity=customer_id)

    @app.post("/messages")
    async def send(text: Annotated[str, Body(embed=True)], user: Annotated[str, Depends(customer)]):
        return shown(await chat_of(user).asend(text))

    @app.get("/messages")
    def history(user: Annotated[str, Depends(customer)]):
        return [shown(result) for result in chat_of(user).results()]

    @app.get("/approvals", dependencies=[Depends(staff)])
    def waiting():
        return [
            {"customer": info.identity, "id": call.id, "arguments": call.arguments}
            for info in Runs(agent.store).find(agent=agent.name, status="paused")
            for call in chat_of(info.identity).pending
        ]

    @app.post("/approvals/{customer_id}/{call_id}", dependencies=[Depends(staff)])
    async def decide(customer_id: int, call_id: str, approve: Annotated[bool, Body(embed=True)]):
        chat = chat_of(str(customer_id))
        return shown(await (chat.aapprove(call_id) if approve else chat.adeny(call_id)))

    return app


def shown(result: Result) -> dict:
    answer = result.output if result.status == "done" else None
    return {"text": result.task, "status": result.status, "answer": answer}
