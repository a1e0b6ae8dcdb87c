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
]


def call(name, arguments):
    with open("calls.log", "a") as log:
        print(name, file=log)
    data = {"name": name, "arguments": arguments}
    if name == "reply":
        return arguments["result"]
    if name == "about":
        data = {"pid": os.getpid(), "env": dict(os.environ)}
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
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stub", "version": "1"},
            "instructions": "Weights are in grams.",
        }
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 4)} if start + 4 < len(TOOLS) else {}
        return {"tools": TOOLS[start : start + 4], **more}
    return call(params["name"], params.get("arguments", {}))


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request:
            continue
        if request["method"] not in ("initialize", "tools/list", "tools/call"):
            body = {"error": {"code": -32601, "message": "Method not found"}}
        elif (result := answer(request["method"], request.get("params", {}))) is None:
            continue
        else:
            body = {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
    if "--linger" in sys.argv:
        time.sleep(600)
