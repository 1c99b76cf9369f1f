"""A MkDocs hook that adds the docstrings of the modules that reference.md names to that page."""

import inspect
import re
from operator import attrgetter

import rushlight as rl

_DOCTEST = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)


def _signature(thing, is_method):
    if isinstance(thing, property) or thing is rl.Tensor:
        return ""
    # Annotations are strings, which would be shown in quotes.
    text = re.sub(r"(: |-> )(['\"])(.*?)\2", r"\1\3", str(inspect.signature(thing)))
    return re.sub(r"^\([^,)]*(, /)?(, )?", "(", text) if is_method else text


def _entry(name, thing, heading):
    text = _DOCTEST.sub(r"```pycon\n\g<0>\n```", inspect.getdoc(thing) or "")
    return f"{heading} `{name}`\n\n```py\n{name}{_signature(thing, '.' in name)}\n```\n\n{text}\n"


def _members(kind):
    names = dir(rl.zeros(())) if kind is rl.Tensor else vars(kind)
    for name in (name for name in names if not name.startswith("_") and name != "forward"):
        member = getattr(kind, name, None)
        if (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__:
            yield _entry(f"{kind.__name__}.{name}", member, "####")


def _section(title, module):
    yield f"## {title}\n"
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        if not callable(thing) or type(thing).__module__ == "typing":
            continue
        if inspect.isclass(thing) and issubclass(thing, BaseException):
            yield f"### `{name}`\n\n{inspect.getdoc(thing).splitlines()[0]}\n"
            continue
        yield _entry(name, thing, "###")
        if inspect.isclass(thing):
            yield from _members(thing)


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference.md":
        return markdown
    modules = {name: attrgetter(name[3:])(rl) for name in re.findall(r"`(rl[.\w]+)`", markdown)}
    sections = (_section(title, module) for title, module in {"rl": rl, **modules}.items())
    return "\n".join([markdown, *(part for section in sections for part in section)])
