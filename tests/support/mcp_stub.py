"""A stdio MCP server that misbehaves on request. It imports no SDK, so it starts at once."""

import json
import os
import subprocess
import sys
import time

NOTHING = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "reply", "inputSchema": {"type": "object", "properties": {"result": {}}}},
    {"name": "get-user", "description": "By hyphen.", "inputSchema": {"type": "object"}},
    {"name": "get.user", "description": "By dot.", "inputSchema": {"type": "object"}},
    {"name": "get_user", "inputSchema": NOTHING, "annotations": {"readOnlyHint": True}},
    {
        "name": "import",
        "description": "Bring a parcel through customs.",
        "inputSchema": {
            "type": "object",
            "$defs": {"Size": {"enum": ["small", "large"]}},
            "properties": {
                "from": {"type": "string"},
                "size": {"$ref": "#/$defs/Size"},
                "max-weight": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
                "note": {},
            },
            "required": ["from", "size"],
        },
    },
    *(
        {"name": name, "inputSchema": NOTHING}
        for name in ("about", "hang", "ignore", "spawn", "die")
    ),
    {"name": "die_once", "inputSchema": NOTHING, "annotations": {"readOnlyHint": True}},
    {"name": "untyped", "inputSchema": {"properties": {"x": "string"}, "required": None}},
    {"name": "bare", "outputSchema": {"type": "array"}},
    {"name": "relist", "inputSchema": {"type": "object"}},
    {"name": "ask", "inputSchema": {"type": "object"}},
    {"name": "ask_safely", "inputSchema": {}, "annotations": {"readOnlyHint": True}},
]
FIRST_TOOLS = list(TOOLS)
RESOURCES = [
    {"uri": "x://text", "mimeType": "text/plain", "text": "héllo"},
    {"uri": "x://blob", "blob": "aGk="},
]
ASKING = {}  # by the id of each question, that of its call, the forms left and the answers


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def log(line):
    with open("calls.log", "a") as file:
        print(line, file=file)


def ask(call_id, forms, answers):
    """As before protocol 2026-07-28: in the middle of the call, one form after another."""
    if not forms:
        if all("action" in answer for answer in answers):
            log("answered")
        if os.path.exists("hang"):
            time.sleep(600)
        send(id=call_id, result={"content": [], "structuredContent": {"answers": answers}})
        return
    ASKING[question_id := f"q{call_id}.{len(answers)}"] = call_id, forms[1:], answers
    send(id=question_id, method="elicitation/create", params=forms[0])


def give_up(result):
    for question_id, (call_id, *_) in ASKING.items():
        send(method="notifications/cancelled", params={"requestId": question_id})
        send(id=call_id, result=result)
    ASKING.clear()


def call(name, arguments):
    log(name)
    data = {"name": name, "arguments": arguments}
    if name == "reply":
        if arguments["result"].get("giveUp"):
            give_up(arguments["result"])
        return arguments["result"]
    if name == "about":
        data = {"pid": os.getpid(), "env": dict(os.environ)}
    elif name == "relist":
        kept = [tool for tool in FIRST_TOOLS if tool["name"] not in arguments.get("drop", ())]
        TOOLS[:] = [*arguments.get("add", ()), *kept]
        send(method="notifications/tools/list_changed")
    elif name == "hang":
        time.sleep(600)
    elif name == "ignore":
        return None
    elif name == "spawn":
        data = {"pid": subprocess.Popen(["sleep", "600"]).pid}
    elif name == "die" or (name == "die_once" and not os.path.exists("died")):
        open("died", "w").close()
        sys.exit(f"Out of luck with {os.environ.get('API_KEY')}")
    return {"content": [], "structuredContent": data}


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "stub", "version": "1"},
            "instructions": "Weights are in grams.",
        }
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 4)} if start + 4 < len(TOOLS) else {}
        return {"tools": TOOLS[start : start + 4], **more}
    return call(params["name"], params.get("arguments", {}))


def read(uri):
    found = [each for each in RESOURCES if uri.startswith((each["uri"], "x://both"))]
    error = {"code": -32002, "message": f"No such resource for {os.environ.get('API_KEY')}"}
    return {"result": {"contents": found}} if found else {"error": error}


def handle(message):
    id, method, params = message["id"], message.get("method"), message.get("params", {})
    if method is None:
        if id in ASKING:
            call_id, forms, answers = ASKING.pop(id)
            ask(call_id, forms, [*answers, message.get("result") or message["error"]])
    elif method == "tools/call" and params["name"].startswith("ask"):
        log(params["name"])
        time.sleep(params["arguments"].get("after", 0))
        ask(id, params["arguments"]["forms"], [])
    elif method == "resources/read":
        send(id=id, **read(params["uri"]))
    elif method not in ("initialize", "tools/list", "tools/call"):
        send(id=id, error={"code": -32601, "message": "Method not found"})
    elif (result := answer(method, params)) is not None:
        send(id=id, result=result)


COMMAND = [sys.executable, "-I", "-S", __file__]

if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            handle(message)
    if "--linger" in sys.argv:
        time.sleep(600)
