"""The images that tools return reach the model as images, and binary data never as text."""

import base64
import dataclasses
import io
import json
import random

import PIL.Image
import pytest

from legionpy import Agent, File, Hook, Image, ModelError, Sandbox, tool
from legionpy.mcp import connect
from legionpy.models import Reply, ToolRequest
from legionpy.testing import ScriptedModel
from support import mcp_stub
from support.scripts import py, writes


def picture(form="PNG", side=40, seed=0, **options):
    noise = random.Random(seed).randbytes(side * side * 3)
    PIL.Image.frombytes("RGB", (side, side), noise).save(file := io.BytesIO(), form, **options)
    return file.getvalue()


PNG = picture()
LARGE = picture(side=120)  # its repr is cut


@dataclasses.dataclass
class Page:
    title: str
    scan: bytes


def calling(*arguments, name="get"):
    requests = (ToolRequest(f"c{n}", name, json.dumps(each)) for n, each in enumerate(arguments))
    return Reply(tool_requests=tuple(requests))


def told(result, reply="get()", **options):
    """What the model is sent after one call of a tool with this result."""

    def get():
        return result

    model = ScriptedModel([calling({}) if options.get("mode") == "tools" else py(reply), "Seen."])
    with Agent(model, tools=[get], **{"show_images": True} | options) as agent:
        agent.run("Look.")
    return model.requests[1].messages[-1]


def pixels(data):
    return PIL.Image.open(io.BytesIO(data)).convert("RGB").tobytes()


@pytest.mark.parametrize("mode", ["code", "tools"])
def test_every_kind_of_image_is_shown_wherever_it_is_in_a_result(mode):
    images = [picture(seed=seed) for seed in range(7)]
    result = {
        "own": Image(images[0], "image/gif"),  # the bytes decide
        "pillow": [PIL.Image.open(io.BytesIO(images[1]))],
        "record": Page("Cover", images[2]),
        "stream": io.BytesIO(images[3]),
        "url": f"data:image/png;base64,{base64.b64encode(images[4]).decode()}",
        "bytes": (images[5], images[5]),
        "files": [File("a.png", images[6]), File("a.txt", b"text")],
    }
    message = told(result, mode=mode)
    assert [pixels(image.data) for image in message.images] == [*map(pixels, images)]
    assert {image.media_type for image in message.images} == {"image/png"}
    assert "Image 7 of this step is from get." in message.text
    assert len(message.text) < 2000 and "a.txt" in message.text


def test_each_format_that_providers_take_is_sent_as_it_is():
    images = [
        picture("JPEG"),
        picture("JPEG", progressive=True),
        picture("GIF"),
        picture("WEBP"),
        picture("WEBP", lossless=True),
        picture("WEBP", exif=b"Exif\0\0II*\0\x08\0\0\0\0\0"),
    ]
    shown = told(images, mode="tools").images
    assert [image.data for image in shown] == images
    assert [image.media_type[6:] for image in shown] == ["jpeg", "jpeg", "gif", *["webp"] * 3]


@pytest.mark.slow
def test_other_images_are_converted_and_broken_ones_are_named():
    PIL.Image.new("RGB", (9000, 9), "red").save(wide := io.BytesIO(), "PNG")
    frames = {"save_all": True, "append_images": [PIL.Image.new("RGB", (40, 40))]}
    fit = [picture("BMP"), picture("TIFF"), picture("GIF", **frames), picture(side=1200), wide]
    message = told([*fit, PNG[:-200], picture("JPEG")[:-200], b"GIF89a"], mode="tools")
    shown = [PIL.Image.open(io.BytesIO(image.data)) for image in message.images]
    assert [each.size for each in shown] == [(40, 40)] * 3 + [(1200, 1200), (2000, 2)]
    assert {each.format for each in shown} == {"JPEG"} and shown[-1].getpixel((0, 0))[0] > 240
    assert message.text.count("An image from get can't be shown to you") == 3


@pytest.mark.parametrize("mode", ["code", "tools"])
def test_without_the_option_neither_images_nor_their_bytes_are_sent(mode):
    result = {"photo": Image(LARGE), "note": "it's the end"}
    message = told(result, mode=mode, show_images=False)
    assert not message.images and len(message.text) < 500
    assert "image/png" in message.text and "it's the end" in message.text


@pytest.fixture(scope="module")
def box():
    with Sandbox() as box:
        noise = random.Random(0).randbytes(60_000)
        box.run("import base64", inputs={"noise": noise, "png": LARGE})
        yield box


@pytest.mark.parametrize(
    "code",
    [
        "noise",
        "print(noise)",
        "bytes(50_000)",
        "print({'a': png, 'b': bytearray(noise)})",
        "raise ValueError(noise)",
        "base64.b64encode(png).decode()",
        "print(base64.b64encode(png))",
    ],
)
def test_long_binary_data_is_left_out_of_an_observation(box, code):
    assert len(box.run(code).observation) < 1500


@pytest.mark.parametrize(
    "code",
    [
        "png[:16]",
        "noise[:256]",
        "[(n, f'name {n}', noise[n : n + 16]) for n in range(100)]",
        "b'a line of text\\xe9\\n' * 300",
        "'ACGT' * 2000",
    ],
)
def test_what_a_model_can_read_is_left_in(box, code):
    step = box.run(code)
    assert step.text in step.observation


@pytest.mark.parametrize("code", ["{}", "print({})"])
def test_what_lies_between_large_images_is_kept(box, code):
    told = box.run(code.format("[(name, png) for name in 'abc']")).observation
    assert ", ".join(f"('{name}', b'[image data]')" for name in "abc") in told


def test_a_cut_that_took_more_than_an_image_is_still_marked(box):
    told = box.run("[(name, base64.b64encode(png).decode()) for name in 'abc']").observation
    assert "cut; its length is 3" in told


def test_the_snippet_has_the_bytes_and_can_save_them():
    def photo():
        return PIL.Image.open(io.BytesIO(PNG)).convert("CMYK")

    with Sandbox([photo]) as box:
        step = box.run("with open('a.png', 'wb') as file:\n    file.write(photo().data)")
    assert pixels(step.files["a.png"].data) == pixels(PNG)


@pytest.mark.slow
def test_an_image_that_a_library_keeps_in_the_host_is_shown():
    model = writes("pictures.new('RGB', (2, 1), 'red')", "final_answer(0)")
    with Agent(model, tools=[tool(PIL.Image, name="pictures")], show_images=True) as agent:
        agent.run("Draw.")
    (image,) = model.requests[1].messages[-1].images
    assert pixels(image.data) == b"\xff\0\0" * 2


def test_a_result_that_a_hook_withholds_is_not_shown():
    class Censor(Hook):
        def after_call(self, call):
            call.result = "redacted"

    message = told(Image(PNG), mode="tools", hooks=[Censor()])
    assert (message.text, message.images) == ("redacted", ())


def test_each_json_call_has_its_own_images_also_after_a_restart(tmp_path):
    def get(seed: int):
        return File("a.png", picture(seed=seed))

    options = {"tools": [get], "mode": "tools", "show_images": True, "store": tmp_path / "runs.db"}
    with Agent(ScriptedModel([calling({"seed": 1}, {"seed": 2}), "Two."]), **options) as agent:
        agent.conversation("c").send("Look.")
    with Agent(model := ScriptedModel(["The first."]), **options) as agent:
        agent.conversation("c").send("Which is darker?")
    results = [each for each in model.requests[0].messages if each.role == "tool"]
    assert [each.images for each in results] == [(Image(picture(seed=n)),) for n in (1, 2)]


@pytest.mark.parametrize("code_in", ["block", "tool_call"])
@pytest.mark.slow
def test_an_mcp_servers_image_is_shown_also_after_a_restart(tmp_path, code_in):
    block = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    code = "shot = stub.reply({'content': [block], 'structuredContent': {'width': 40}})"
    with connect("stub", mcp_stub.COMMAND, cwd=tmp_path) as stub:
        options = {"tools": [stub], "show_images": True, "store": tmp_path / "runs.db"}
        first = py(code) if code_in == "block" else calling({"code": code}, name="run_python")
        with Agent(ScriptedModel([first, "Noise."]), code_in=code_in, **options) as agent:
            agent.conversation("c").send("Look.", inputs={"block": block})
        with Agent(model := ScriptedModel(["Yes."]), code_in=code_in, **options) as agent:
            agent.conversation("c").send("Sure?")
    assert [each.images for each in model.requests[0].messages if each.images] == [(Image(PNG),)]


def test_a_step_and_a_request_show_only_so_many():
    def get(step: int):
        return [picture(side=2, seed=10 * step + n) for n in range(10)]

    model = ScriptedModel([*(calling({"step": n}) for n in range(6)), "Done."])
    with Agent(model, tools=[get], mode="tools", show_images=True) as agent:
        agent.run("Look.")
    assert len(model.requests) == 7
    for step, request in enumerate(model.requests[1:]):
        latest = request.messages[-1]
        assert [image.data for image in latest.images] == get(step)[:8]
        assert "a step shows at most 8" in latest.text
        assert sum(len(each.images) for each in request.messages) <= 20


def test_an_image_that_the_provider_refused_does_not_fail_later_turns():
    class Picky(ScriptedModel):
        async def complete(self, request):
            if any(each.images for each in request.messages):
                raise ModelError("Could not process image.")
            return await super().complete(request)

    def get():
        return PNG

    with Agent(Picky([calling({}), "Hi."]), tools=[get], mode="tools", show_images=True) as agent:
        chat = agent.conversation()
        with pytest.raises(ModelError, match="Could not process"):
            chat.send("Look.")
        assert chat.send("Never mind.").output == "Hi."
