"""Cuts a failing program down, and prints it as a script."""

import ast
import re
import textwrap
import traceback

from tests.programs.bounds import UnfitError
from tests.programs.extents import common_shape, count_cases, with_cases
from tests.programs.program import MismatchError, cases_of
from tests.programs.trials import TRIALS

# The most smaller programs that are tried for one failure.
PATIENCE = 400


def symptom(error):
    """What two failures with the same cause are likely to have in common."""
    if isinstance(error, MismatchError):
        return str(error).partition(":")[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name}"


def failure(trial, lines):
    """The exception that the program raises, if it is a valid program."""
    try:
        TRIALS[trial].run(lines)
    except UnfitError:
        return None
    except Exception as error:
        return error
    return None


def shrink(trial, lines, error):
    """A smaller program with the same symptom, and its error."""
    tried, progress = set(), True
    while progress and len(tried) < PATIENCE:
        progress = False
        for candidate in _smaller(lines):
            if tuple(candidate) in tried or not _is_well_formed(candidate):
                continue
            tried.add(tuple(candidate))
            found = failure(trial, candidate)
            if progress := found is not None and symptom(found) == symptom(error):
                lines, error = candidate, found
            if progress or len(tried) >= PATIENCE:
                break
    return lines, error


def _names(line):
    return re.findall(r"\bv\d+\b", line)


def _is_well_formed(lines):
    defined = set()
    for line in lines:
        names = _names(line)
        if re.match(r"v\d+ = ", line):
            defined.add(names[0])
        if not defined.issuperset(names):
            return False
    return any(line.startswith("check") for line in lines)


def _without(lines, position):
    """The program less one line, and less all that needs it."""
    kept, gone = lines[:position], set(re.findall(r"^(v\d+) = ", lines[position]))
    for line in lines[position + 1 :]:
        if line.startswith(("del ", "rl.materialize")):
            if names := ", ".join(name for name in _names(line) if name not in gone):
                kept.append(f"del {names}" if line[0] == "d" else f"rl.materialize({names})")
        elif gone.isdisjoint(_names(line)):
            kept.append(line)
        else:
            gone.update(re.findall(r"^(v\d+) = ", line))
    return kept


def _smaller(lines):
    text = "\n".join(lines)
    if len(cases := range(count_cases(text))) > 1:
        for kept in (*([k] for k in cases), *([j for j in cases if j != k] for k in cases)):
            yield with_cases(text, kept).splitlines()
    definitions = [
        (i, *m.groups()) for i, s in enumerate(lines) if (m := re.match(r"(v\d+) = (.*)", s))
    ]
    for position, name, _ in definitions:
        if position + 2 < len(lines):
            yield [*lines[: position + 1], f"check({name})"]
    for position in reversed(range(len(lines))):
        yield _without(lines, position)
    for position, name, expression in definitions:
        for simpler in (*_fresh_data(lines, position), *_parts(expression)):
            yield [*lines[:position], f"{name} = {simpler}", *lines[position + 1 :]]
    shapes = " ".join(re.findall(r"draw\(\d+, (\(.*\)), '", text))
    for length in sorted(set(map(int, re.findall(r"\d+", shapes))), reverse=True):
        for shorter in sorted({1, 2, 3, 17, length // 2}):
            if 0 < shorter < length:
                yield re.sub(rf"(?<![\w.]){length}(?![\w.])", str(shorter), text).splitlines()
    for position, line in enumerate(lines):
        if (
            plainer := re.sub("'wild'|'normal'", "'small'", line)
        ) != line and "float64" not in line:
            yield [*lines[:position], plainer, *lines[position + 1 :]]


def _fresh_data(lines, position):
    if "draw(" in lines[position]:
        return
    cases = cases_of([*lines[: position + 1], f"check({_names(lines[position])[0]})"])
    try:
        values = [program.expected(program.inputs())[-1] for program in cases]
    except UnfitError:
        return
    shape = common_shape(x.shape for x in values)
    yield f"draw({position}, {shape}, {values[0].dtype.name!r}, 'normal')"


def _parts(expression):
    """The operands and sub-expressions that are tensors."""
    for node in list(ast.walk(ast.parse(expression, mode="eval").body))[1:]:
        is_tensor = isinstance(node, ast.Name | ast.Call | ast.BinOp | ast.Subscript | ast.Compare)
        if is_tensor and _names(text := ast.unparse(node)):
            yield text


def script(trial, lines, error, device):
    """Python that fails in the same way when it is run from the repository's root."""
    comment = textwrap.indent(f"{type(error).__name__}: {error}"[:500], "# ")
    body = "\n".join(lines)
    return (
        f"{comment}\n"
        "import rushlight as rl\n"
        "from tests.programs.trials import TRIALS\n"
        f"rl.set_default_device({device!r})\n"
        f'TRIALS[{trial!r}].run("""\n{body}\n""".splitlines())\n'
    )
