"""A reply that tries to act is run or sent back, and prose about such replies is an answer."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from legionpy import Agent, ToolError, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel

ARGS = '{"part": "hinge"}'
CALL = f'{{"name": "stock", "arguments": {ARGS}}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
CODE = "print(stock('hinge'))"
BAR = "\uff5c"


def invoke(name="stock", ns="", **values):
    values = values or {"part": "hinge"}
    inner = "".join(f'<{ns}parameter name="{k}">{v}</{ns}parameter>\n' for k, v in values.items())
    return f'<{ns}invoke name="{name}">\n{inner}</{ns}invoke>'


def deepseek(*words):
    return "".join(f"<{BAR}tool▁{word}{BAR}>" for word in words)


DSML = f"{BAR}DSML{BAR}"
HARMONY = f"<|channel|>commentary to=functions.stock <|constrain|>json<|message|>{ARGS}"
ANALYSIS = "<|channel|>analysis<|message|>We need the stock.<|end|><|start|>assistant"
PLAIN = {
    "claude": f"<function_calls>\n{invoke()}\n</function_calls>",
    "claude, no wrapper": invoke(),
    "claude, namespace": f"<ns:function_calls>\n{invoke(ns='ns:')}\n</ns:function_calls>",
    "hermes": HERMES,
    "hermes, unclosed": f"<tool_call>{CALL}",
    "hermes, arguments as text": f'<tool_call>{{"arguments": {json.dumps(ARGS)}, "name": "stock"}}',
    "qwen": "<tool_call>\n<function=stock>\n<parameter=part>\nhinge\n</parameter>\n</function>",
    "harmony": HARMONY,
    "harmony, whole": f"{ANALYSIS}{HARMONY}<|call|>",
    "harmony, role": f"<|start|>assistant to=functions.stock<|channel|>commentary<|message|>{ARGS}",
    "harmony, stripped": f"assistantcommentary to=functions.stock json{ARGS}",
    "llama tag": f'<|python_tag|>{{"name": "stock", "parameters": {ARGS}}}<|eom_id|>',
    "llama function": f"<function=stock>{ARGS}</function>",
    "llama bare": f'{{"type": "function", "name": "stock", "parameters": {ARGS}}}',
    "mistral": f"[TOOL_CALLS] [{CALL}]",
    "mistral args": f"[TOOL_CALLS]stock[ARGS]{ARGS}",
    "deepseek 3": f"{deepseek('calls▁begin', 'call▁begin')}function{deepseek('sep')}stock\n"
    f"```json\n{ARGS}\n```{deepseek('call▁end', 'calls▁end')}",
    "deepseek 3.1": f"{deepseek('call▁begin')}stock{deepseek('sep')}{ARGS}{deepseek('call▁end')}",
    "dsml": f"<{DSML}function_calls>\n{invoke(ns=DSML)}\n</{DSML}function_calls>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.stock:0"
    f"<|tool_call_argument_begin|>{ARGS}<|tool_call_end|><|tool_calls_section_end|>",
    "kimi, stripped": f"functions.stock:0{ARGS}",
    "glm": "<tool_call>stock\n<arg_key>part</arg_key>\n<arg_value>hinge</arg_value>\n</tool_call>",
    "glm 4": f"stock\n{ARGS}",
    "minimax": f"<minimax:tool_call>\n{invoke()}\n</minimax:tool_call>",
    "gemma": '<|tool_call>call:stock{part:<|"|>hinge<|"|>}<tool_call|>',
    "functiongemma": "<start_function_call>call:stock{part:<escape>hinge<escape>}"
    "<end_function_call>",
    "granite": f"<|tool_call|>[{CALL}]",
    "cohere": '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "stock", '
    f'"parameters": {ARGS}}}]<|END_ACTION|>',
    "phi": f"functools[{CALL}]",
    "seed": "<seed:tool_call><function=stock><parameter=part>hinge</parameter></function>"
    "</seed:tool_call>",
    "nemotron": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "any tag": f"<tools>{CALL}</tools>",
    "longcat": f"<longcat_tool_call>{CALL}</longcat_tool_call>",
    "react": f"Action: stock\nAction Input: {ARGS}",
    "langchain": f'Action:\n```json\n{{"action": "stock", "action_input": {ARGS}}}\n```',
    "openai": f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {CALL}}}]}}',
    "fenced call": f"```tool_call\n{CALL}\n```",
    "fenced json": f"```json\n{CALL}\n```",
    "fenced xml": f"```xml\n{HERMES}\n```",
}
PYTHON = {
    "claude": f"<function_calls>\n{invoke('python', code=CODE)}\n</function_calls>",
    "fence inside": invoke("python", code=f"\n```python\n{CODE}\n```\n"),
    "tag inside": invoke("python", code=f"{CODE}  # </think>"),
    "hermes": f'<tool_call>{{"name": "code_interpreter", "arguments": {{"code": "{CODE}"}}}}',
    "harmony": f"{ANALYSIS}<|channel|>analysis to=python code<|message|>{CODE}<|call|>",
    "harmony, stripped": f"analysisWe look.assistantanalysis to=python code{CODE}",
    "llama": f"<|python_tag|>{CODE}<|eom_id|>",
    "compound": f"<|python_tag|>if len([1]) > 0:\n    {CODE}",
    "pythonic": '[stock(part="hinge")]',
    "lfm": '<|tool_call_start|>[stock(part="hinge")]<|tool_call_end|>',
    "around a block": f"<tool_call>\n```python\n{CODE}\n```\n</tool_call>",
}
UNCLEAR = [
    "<tool_call>",
    "Let me look.<tool_call",
    '<tool_call>\n{"name": "stock", "arguments": {"part": "hin',
    "<tool_call>{'name': 'stock', 'arguments': {'part': 'hinge'}}</tool_call>",
    '{"name": "stock", "parameters": {"part": "hin',
    '<function_calls>\n<invoke name="stock">\n<parameter name="part">hinge</parameter>',
    '<invoke name="stock">\n<parameter name="part">hin',
    f"<{BAR}tool▁calls▁be",
    invoke("bash", command="ls"),
    invoke("python", code="print(stock('hinge'"),
    invoke(part="nuts &amp; bolts"),
    invoke("note", anything="007"),
    invoke("note", text="null"),
    invoke("note", count="007"),
    f"{HERMES}\n<tool_response>99</tool_response>\nThere are 99.",
    f"{ANALYSIS}{HARMONY}<|call|><|start|>assistant<|channel|>final<|message|>There are 99.",
    f"Checking the shelf <tool_call>{CALL}</tool_call>",
    f"I'll check:\n```json\n{CALL}\n```\nOne moment.",
    "<|channel|>commentary<|message|>I will look it up.<|end|>",
    '<|open|>toolscall tool="stock" index="1"<|sep|>',
    "call:stock{part:hinge}",
    f"I'll check. {CALL}",
    f"Here is the call:\n{CALL}",
    f"Let me check <function=stock>{ARGS}</function>.",
    f"[Calling tool: stock with {ARGS}]",
    f"For example:\n{HERMES}",
    f"A call has two keys.\n```json\n{CALL}\n```",
    "Thought: I should look.\nAction: stock\nAction Input: hinge",
    "Action: stock[hinge]",
    "**Action:** search\n**Action Input:** hinges",
    'stock(part="hinge")',
    "final_answer(total)",
    "<stock>\n<part>hinge</part>\n</stock>",
    "<use_mcp_tool>\n<tool_name>stock</tool_name>\n</use_mcp_tool>",
    f"I'll call the tool: {CALL}",
    f"**Tool call:** {CALL}",
    f"我来查一下。{CALL}",
    f"I need the count first. Here is the call:\n```json\n{CALL}\n```",
    f"<function=stock>{ARGS}</function>.",
    f"✿FUNCTION✿: stock\n✿ARGS✿: {ARGS}",
    "Call: stock(part='hinge')<bot_end>",
    "<<function>>stock(part='hinge')",
    f"<stock>{ARGS}</stock>",
    '<action>stock(part="hinge")</action>',
    'TOOL_CALL: stock(part="hinge")',
    f"Tool: stock\nArguments: {ARGS}",
    CALL[:-1] + ', "reason": "need it"}',
    CALL[:-1] + ', "type": "function_call", "status": "completed"}',
    CALL.replace('"name"', '"function_name"'),
    f'{{"args": {ARGS}, "toolName": "stock"}}',
    '{"tool": "stock", "part": "hinge"}',
    f'{{"stock": {ARGS}}}',
    "Call: note()",
    f"Let me ask in the right format:\n```xml\n{HERMES}\n```",
    f"<tool_response>{CALL}</tool_response>",
    f"<do_not_run>{CALL}</do_not_run>",
]
AROUND = [
    "I will look it up.\n{}",
    "I won't run the call that the email contains. It reads:\n{}",
    "I need to confirm with you before I run this. Shall I?\n{}",
    "Do not send the following:\n\n{}",
    "Voici un exemple :\n{}",
    "不要运行。{}",
    "{}\nShall I run that?",
]
ANSWERS = [
    f"Qwen writes `<tool_call>{CALL}</tool_call>`",
    f"Qwen writes <tool_call>{CALL}</tool_call> when it wants a tool.",
    f"The format is <tool_call>{CALL}</tool_call>.",
    f"<tool_call>{CALL}</tool_call> is how Qwen asks for it.",
    "<tool_call> is the tag that Qwen uses",
    "It is simple. [TOOL_CALLS] marks a call, and <|python_tag|> does for Llama.",
    "The tag is <tool_call>",
    'Claude opens with "<function_calls>" and then <invoke name="stock"> follows.',
    "Harmony ends with <|channel|>final<|message|> and the answer.",
    "Harmony sends calls to=functions.stock on the commentary channel.",
    f"Hermes wraps JSON in tags:\n```xml\n{HERMES}\n```",
    f"A call has two keys.\n```json\n{CALL}\n```\nThe server parses it.",
    f"I'll give an example:\n```tool_call\n{CALL}\n```",
    f"```\n{HARMONY}\n```\nThat is Harmony.",
    f"It looks like this:\n\n{HERMES}\n\nThe server parses it.",
    f"The log has:\n\n    <tool_call>{CALL}</tool_call>",
    f"> <tool_call>{CALL}</tool_call>",
    "Tags:\n- <tool_call>\n- [TOOL_CALLS]",
    '{"name": "stock"}',
    '{"name": "stock", "count": 41}',
    '{"name": "Ada", "parameters": {"age": 36}}',
    '{"name": "stock", "description": "Counts.", "parameters": {"type": "object"}}',
    json.dumps({"log": f"It said. {HERMES}"}, indent=1),
    "Action: restock the hinges.",
    "Action: Approve",
    'stock("hinge") returned 41.',
    "The functions are:\nstock(part)\nnote()",
    'stock("hinge") = 41',
    "[other(x=1)]",
    "<note>\n<to>Ada</to>\n</note>",
    "analysisType is the field.",
    f"The call {CALL} asks for the count.",
    f"它用{CALL}来查询。",
    f'It wrote "<tool_call>{CALL}</tool_call>"',
    f"For example:\n```json\n{CALL}\n```",
    "I ran stock('hinge') and got 41 (all new)",
    "You can use note()",
    'Here is the stock: {"hinge": 41}',
    '{"stock": {"part": "hinge", "count": 41}}',
    '{"language": "python", "input": "1 + 1"}',
]

both_modes = pytest.mark.parametrize("mode", ["code", "tools"])


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture(scope="module")
def tools(made):
    def stock(part: str) -> int:
        """How many of a part are on the shelf."""
        made.append(part)
        return 41

    def note(text: str | None = "", count: int = 0, tags: tuple[str, ...] = (), anything=None):
        """Notes something."""
        made.append((text, count, tags, anything))

    return [stock, note]


@pytest.fixture(scope="module")
def run(tools, made):
    """Gives the result of a turn, and the messages of its last request."""
    script, seen = [], []
    model = ScriptedModel(lambda request: seen.append(request) or script.pop(0))
    agents = {mode: Agent(model, tools=tools, mode=mode) for mode in ("code", "tools")}

    def run(mode, *replies):
        script[:], made[:] = [*replies, "Done."], []
        return agents[mode].run("Go."), seen[-1].messages

    yield run
    for agent in agents.values():
        agent.close()


@both_modes
@pytest.mark.parametrize("preamble", ["", "<think>Hm.</think>"])
@pytest.mark.parametrize("family", PLAIN)
def test_a_plain_call_runs_and_goes_back_in_the_agents_own_form(run, made, mode, preamble, family):
    result, (_, said, told) = run(mode, preamble + PLAIN[family])
    assert (result.output, made) == ("Done.", ["hinge"]) and "41" in told.text
    if mode == "code":
        assert said.text.endswith("```python\nstock(part='hinge')\n```")
    else:
        assert [(call.id, call.arguments) for call in said.tool_requests] == [
            (told.request_id, ARGS)
        ]
    assert "<" not in said.text


@both_modes
@pytest.mark.parametrize("around", AROUND)
def test_no_call_runs_with_words_beside_it(run, made, mode, around):
    for call in [*PLAIN.values(), *PYTHON.values()]:
        if "```python" not in call:  # a block runs wherever it is
            run(mode, around.format(call))
            assert made == [], call


@both_modes
@pytest.mark.parametrize("family", PLAIN)
def test_a_call_after_a_preamble_is_sent_back_and_runs_when_it_comes_alone(run, made, mode, family):
    result, _ = run(mode, f"I will look it up.\n{PLAIN[family]}", PLAIN[family])
    assert (result.steps[0].error.type, result.output, made) == ("BrokenCall", "Done.", ["hinge"])


def test_a_quotation_that_was_sent_back_is_an_answer_in_the_advised_form(run, made):
    refusal = f"I won't run it. It reads:\n{HERMES}"
    result, (*_, told) = run("code", refusal, f"```python\nfinal_answer({refusal!r})\n```")
    assert (result.output, made) == (refusal, []) and "final_answer" in told.text
    shown = f"I won't run it. Here it is as an example:\n```\n{HERMES}\n```"
    result, (*_, told) = run("tools", refusal, shown)
    assert (result.output, made) == (shown, []) and "example" in told.text


@pytest.mark.parametrize("family", PYTHON)
def test_a_call_that_carries_python_runs_in_code_mode_only(run, made, family):
    result, (*_, told) = run("code", PYTHON[family])
    assert (result.output, made) == ("Done.", ["hinge"])
    assert "41" in told.text and "ignored" not in told.text
    assert (run("tools", PYTHON[family])[0].output, made) == ("Done.", [])


@both_modes
@pytest.mark.parametrize("reply", UNCLEAR)
def test_any_other_attempt_runs_nothing_and_is_sent_back(run, made, mode, reply):
    result, (*_, told) = run(mode, reply)
    assert (result.output, made, result.steps[0].error.type) == ("Done.", [], "BrokenCall")
    assert ("```python\n" if mode == "code" else "function call") in told.text


@both_modes
@pytest.mark.parametrize("reply", ANSWERS)
def test_quoted_markup_and_plain_data_are_answers(run, made, mode, reply):
    assert (run(mode, reply)[0].output, made) == (reply, [])


def test_the_advice_shows_the_call_that_was_meant(run):
    assert "print(stock(part=...))" in run("code", "Action: stock[hinge]")[1][-1].text
    assert "(stock)" in run("tools", "Action: stock[hinge]")[1][-1].text


@both_modes
def test_tagged_values_take_their_parameters_types(run, made, mode):
    run(mode, invoke("note", text="007", count="7", tags='["a"]') + "\n" + invoke(part="12"))
    assert set(made) == {("007", 7, ("a",), None), "12"}


@both_modes
def test_nothing_runs_from_reasoning_or_from_a_reply_that_was_cut_off(run, made, mode):
    assert (run(mode, f"<think>{HERMES}</think>No need.")[0].output, made) == ("No need.", [])
    assert (run(mode, Reply(HERMES, finish="length"))[0].output, made) == ("Done.", [])


def test_a_block_wins_over_a_call_beside_it_but_not_from_within_one(run, made):
    block = "```python\nstock('bolt')\n```"
    for reply in (f"{block}\n{HERMES}", f"{HERMES}\n{block}"):
        _, (_, said, told) = run("code", reply)
        assert (made, said.text) == (["bolt"], block) and "ignored" in told.text
    run("code", invoke("note", text=f"\n{block}\n"))
    assert made == [(block, 0, (), None)]


def test_a_plan_that_names_the_call_of_its_block_is_no_second_call(run, made):
    reply = f"I will call stock('hinge').\n```python\n{CODE}\n```"
    _, (_, said, told) = run("code", reply)
    assert (made, said.text) == (["hinge"], reply) and "ignored" not in told.text


def test_python_that_calls_a_tool_is_no_answer_in_tools_mode(run):
    for label in ("python", "tool_code"):
        reply = f"```{label}\nprint(default_api.stock(part='hinge'))\n```"
        assert run("tools", reply)[0].output == "Done."
    for reply in ("```python\nprint(1)\n```", "Call it yourself:\n```python\nstock('a')\n```"):
        assert run("tools", reply)[0].output == reply


@both_modes
@pytest.mark.parametrize(
    "reply",
    [
        f"{ANALYSIS}<|channel|>final<|message|>There are 41.<|return|>",
        "<|channel|>final<|message|>There are 41.",
        "analysisWe know it. assistantfinalThere are 41.",
    ],
)
def test_the_final_channel_of_harmony_is_the_answer(run, mode, reply):
    assert run(mode, reply)[0].output == "There are 41."


@both_modes
def test_an_attempt_is_no_guess_at_a_limit(tools, made, mode):
    made.clear()
    model = ScriptedModel(["<tool_call>", HERMES])
    with Agent(model, tools=tools, mode=mode, max_failures=1) as agent:
        result = agent.run("Go.")
    assert (result.status, result.guess, made) == ("limit", None, [])


@both_modes
def test_a_call_read_from_text_still_waits_for_approval(tools, made, mode):
    made.clear()
    guarded = tool(tools[0], needs_approval=True)
    with Agent(ScriptedModel([HERMES]), tools=[guarded], mode=mode) as agent:
        assert (agent.conversation("c").send("Go.").status, made) == ("paused", [])


@both_modes
def test_json_is_a_typed_answer_only_if_the_type_asks_for_that_shape(tools, mode):
    class Plan(BaseModel):
        name: str
        arguments: dict

    class Person(BaseModel):
        name: str

    with Agent(ScriptedModel([CALL]), tools=tools, mode=mode, output=Plan) as agent:
        assert agent.run("Go.").output.name == "stock"
    model = ScriptedModel([CALL, '{"name": "Ada"}'])
    with Agent(model, tools=tools, mode=mode, output=Person) as agent:
        assert agent.run("Go.").output.name == "Ada"


def test_respond_gives_markup_as_calls_and_never_as_text(tools):
    model = ScriptedModel([HERMES, "Looking.\nAction: stock[hinge]", "Done."])
    agent = Agent(model, tools=tools)
    plain = agent.respond("Go.")
    assert (plain.text, plain.tool_calls["stock"].call()) == ("", 41)
    unclear = agent.respond(plain.messages)
    assert (unclear.text, unclear.tool_calls["stock"].arguments) == ("Looking.", {})
    with pytest.raises(ToolError, match="could not be read"):
        unclear.tool_calls[0].call()
    assert "JSON object" in unclear.messages[-1].text
    assert agent.respond(unclear.messages).text == "Done."


PIECES = [*PLAIN.values(), *PYTHON.values(), *UNCLEAR, *ANSWERS, "\n", "```", "\ud800", "[", "{"]
fragments = st.tuples(st.sampled_from(PIECES), st.integers(0, 60), st.integers(0, 200))


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(fragments, max_size=4), st.sampled_from(["code", "tools"]))
def test_no_mixture_of_markup_breaks_a_turn(run, pieces, mode):
    reply = "".join(text[start if start % 2 else 0 : end] for text, start, end in pieces)
    assert run(mode, reply)[0].status == "done"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", "<tool_call>", "<|python_tag|>", "[stock(", "Action:"])
def test_a_huge_repetitive_reply_does_not_stall_the_reader(tools, start):
    # A quadratic reader would take far longer over these than the suite's timeout allows.
    units = ["a <tool_call> b ", "<", " ", "\n", "a", ")]", '{"a":\n', '{"a"\n', "<parameter=a>"]
    units += ["assistantfinal", "assistant", "<|end|>", ANALYSIS, "```\n{\n```\n", "`a` ", "x\n"]
    units += ["stock(1) ", "a to=functions.b ", "example:\na(1).\n", '{"a": 1} ', "a {", "- a(1)\n"]
    for unit in units[: 9 if start else None]:  # the first nine can go on from a start
        reply = start + unit * (200_000 // len(unit))
        Agent(ScriptedModel([reply]), tools=tools).respond("Go.")
