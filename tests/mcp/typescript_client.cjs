// Drives a server with the official TypeScript SDK, and prints what it saw as JSON.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function drive(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport, { timeout: 150000 });
  const call = (name, args) => client.callTool({ name, arguments: args });
  const handle = (await call("repl", { code: "n = len(shop.products())" }))._meta?.["legionpy/handle"];
  const seen = {
    instructions: client.getInstructions(),
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    help: await call("help", { topic: "shop.refund" }),
    kept: await call("repl", { code: "n > 0", handle }),
    failed: await call("repl", { code: "n / 0", handle }),
  };
  await client.close();
  return seen;
}

(async () => {
  const [url, token, command, ...args] = process.argv.slice(2);
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  const overHttp = await drive(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  const overStdio = await drive(new StdioClientTransport({ command, args }));
  console.log(JSON.stringify([overHttp, overStdio]));
})();
