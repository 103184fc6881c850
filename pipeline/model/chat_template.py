"""What a chat template puts around a text that sentence-transformers embeds."""

from functools import partial
from typing import Any

from ..checkpoint.files import ModelFiles
from ..checkpoint.library_settings import Task, read_template_arguments
from ..errors import WordtableError, cause
from ..pieces.framed import Frame

_MARKER = "0wordtable0"
_AWKWARD_TEXT = ' \n Two  "Lines",\n\n<b>É</b> & it\'s 1 {x}\t \n'


def find_chat_template(
    files: ModelFiles | None, tokenizer: Any, prompt: str | None, task: Task | None, name: str
) -> Frame | None:
    """Render the chat template around a text, if sentence-transformers would. The prompt is the system message.

    The library uses the template where the checkpoint's files say so, and for any checkpoint without such files.
    """
    recorded = files.message_config if files else None
    is_plain = not (files and files.has_library_modules)
    source = tokenizer.chat_template
    if files and not source and (recorded or task):  # a multimodal model may keep it with its processor
        source = files.read_json("chat_template.json").get("chat_template")
    if not (recorded or (task and is_plain and source)):
        return None
    arguments = ({"task": task} if task else {}) | read_template_arguments(files)
    if not tokenizer.chat_template:
        arguments.setdefault("chat_template", source)
    stated_format = (recorded or {}).get("format")
    problem = "it does not keep a text as it is"
    for message_format in [stated_format] if stated_format in ("flat", "structured") else ["flat", "structured"]:
        render = partial(_render, tokenizer, prompt, message_format, arguments)
        try:
            template = _split_template(render(_MARKER), render(_AWKWARD_TEXT))
        except Exception as error:  # a template is a program, and can raise anything
            problem = cause(error)
            continue
        if template:
            return template
    raise WordtableError(
        f"sentence-transformers reads each text for {name} through a chat template, and wordtable cannot apply it: "
        f"{problem}.\nChoose another model, or change the template in a copy of the checkpoint."
    )


def _render(tokenizer: Any, prompt: str | None, message_format: str, arguments: dict[str, Any], text: str) -> str:
    def refuse_date(_: str) -> str:
        raise WordtableError("it inserts today's date, so the rows of different days would not match")

    contents = ({"system": prompt} if prompt else {}) | {"user": text}
    messages = [
        {"role": role, "content": content if message_format == "flat" else [{"type": "text", "text": content}]}
        for role, content in contents.items()
    ]
    return str(tokenizer.apply_chat_template(messages, tokenize=False, strftime_now=refuse_date, **arguments))


def _split_template(around_marker: str, around_awkward_text: str) -> Frame | None:
    """Extract the template's prefix and suffix. Return None if a second text is not wrapped in the same way."""
    before, _, after = around_marker.partition(_MARKER)
    for strips_start in (False, True):
        for strips_end in (False, True):
            text = _AWKWARD_TEXT.lstrip() if strips_start else _AWKWARD_TEXT
            if around_awkward_text == before + (text.rstrip() if strips_end else text) + after:
                return Frame(before, after, strips_start, strips_end)
    return None
