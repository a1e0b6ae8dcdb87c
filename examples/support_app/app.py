"""A support agent inside FastAPI: customers chat, and their refunds wait for approval.

pip install ".[agui]" fastapi sqlalchemy uvicorn
export OPENAI_API_KEY=...    # or another provider's key
export SUPPORT_TOKENS='{"token-a": "7", "token-b": "staff"}'    # a customer's id, or staff
uvicorn --factory --app-dir examples/support_app app:create_app --timeout-graceful-shutdown 5

Point an AG-UI front end at /chat/, with the header "Authorization: Bearer token-a". /messages is
the same agent without streaming, and staff decide at /approvals:

curl localhost:8000/messages -H "Authorization: Bearer token-a" --json '{"text": "Refund order 1."}'
curl localhost:8000/approvals -H "Authorization: Bearer token-b"
curl localhost:8000/approvals/7/ID -H "Authorization: Bearer token-b" --json '{"approve": true}'
"""

import json
import os
from contextlib import asynccontextmanager
from typing import Annotated

import models
import orders
import rules
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import legionpy
from legionpy import Agent, RateLimit, Result, Runs, agui, from_context, tool

STATUS_CODES = {
    legionpy.ConfigError: 400,
    legionpy.NotFoundError: 404,
    legionpy.BusyError: 409,
    legionpy.RateLimitError: 429,
}


def context_of(identity: str) -> dict:
    return {"customer_id": int(identity), "role": models.role_of(int(identity))}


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
        hooks=[rules.RefundLimit()],
        store=store,
        # Rebuilt from the identity, so a refund that staff approve still runs as the customer.
        context_for=context_of,
        rate_limit=RateLimit(steps=200, concurrent_turns=2),
    )

    def chat_user(request: Request) -> agui.User | None:
        user = tokens.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        return None if user in (None, "staff") else agui.User(user, context_of(user))

    chat = agui.app(agent, auth=chat_user, may_decide=rules.may_decide)

    @asynccontextmanager
    async def lifespan(_):
        async with agent, chat:
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/chat", chat)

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

    def pending(customer_id: str | None = None):
        for info in Runs(agent.store).find(agent=agent.name, identity=customer_id, status="paused"):
            conversation = agent.conversation(info.id, identity=info.identity)
            yield from ((conversation, call) for call in conversation.pending)

    @app.get("/approvals", dependencies=[Depends(staff)])
    def waiting():
        return [
            {"customer": conversation.identity, "id": call.id, "arguments": call.arguments}
            for conversation, call in pending()
        ]

    @app.post("/approvals/{customer_id}/{call_id}", dependencies=[Depends(staff)])
    def decide(
        customer_id: int,
        call_id: str,
        approve: Annotated[bool, Body()],
        arguments: Annotated[dict | None, Body()] = None,
    ):
        for conversation, call in pending(str(customer_id)):
            if call.id == call_id and approve:
                return shown(conversation.approve(call_id, arguments=arguments, by="staff"))
            if call.id == call_id:
                return shown(conversation.deny(call_id, by="staff"))
        raise HTTPException(404)

    return app


def shown(result: Result) -> dict:
    # result.output may be one of our own rows, and FastAPI would send its payment_token too.
    answer = result.to_dict()["output"]
    return {"text": result.task, "status": result.status, "answer": answer}
