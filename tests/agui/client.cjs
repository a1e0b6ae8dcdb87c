// Runs each line of its input with @ag-ui/client, which checks every event and their order.
const readline = require("node:readline");
const { randomUUID } = require("node:crypto");
const { HttpAgent, buildResumeArray } = require("@ag-ui/client");

const complaints = [];
console.warn = console.error = (...words) => complaints.push(words.join(" "));

class Chat extends HttpAgent {
  constructor(url, token, threadId) {
    super({ url, threadId, headers: { Authorization: `Bearer ${token}` } });
  }

  // `streamed` is what the events alone had built, before the last snapshot.
  async go(parameters, dropAt) {
    const seen = { events: [] };
    const onEvent = ({ event, messages }) => {
      seen.events.push(event);
      if (event.type === "MESSAGES_SNAPSHOT") seen.streamed = structuredClone(messages);
      if (dropAt?.(event)) this.abortRun();
    };
    const { result } = await this.runAgent(parameters, { onEvent });
    return { ...seen, result, messages: this.messages, interrupts: this.pendingInterrupts };
  }

  say(content, dropAt) {
    this.addMessage({ id: randomUUID(), role: "user", content });
    return this.go({}, dropAt);
  }

  respond(...payloads) {
    const open = this.pendingInterrupts;
    const responses = open.map(({ id }, n) => [id, { status: "resolved", payload: payloads[n] }]);
    return this.go({ resume: buildResumeArray(open, Object.fromEntries(responses)) });
  }
}

const AsyncFunction = (async () => {}).constructor;
const kept = {};
(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { code, given } = JSON.parse(line);
    const scope = { Chat, kept, ...given };
    const reply = await AsyncFunction(...Object.keys(scope), code)(...Object.values(scope)).then(
      (value) => (complaints.length ? { complaints: complaints.splice(0) } : { value }),
      (error) => ({ error: error.stack }),
    );
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();
