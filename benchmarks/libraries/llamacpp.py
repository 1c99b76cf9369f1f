"""llama.cpp through its C interface, with each of its kinds of file and of attention."""

from functools import partial
from itertools import product

import llama_cpp
import numpy as np

from benchmarks.language.convert import KINDS, converted
from benchmarks.language.tasks import WINDOW, tasks

_threads = {}


def set_threads(count):
    _threads.update(n_threads=count, n_threads_batch=count)


def _generate(model, prompt):
    model.reset()
    while True:
        model.eval(prompt)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        prompt = [int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())]
        yield prompt[0]


def _logits(model, tokens):
    model.reset()
    model.eval(tokens)
    return model.scores[: len(tokens)]


def language(arrays, source, bits, files):
    is_timed = arrays["task"] not in ("perplexity", "file")
    setups = list(product(KINDS[bits], (False, True)))
    for kind, is_flash in setups if is_timed else setups[:1]:
        llama_cpp._logger.set_verbose(False)
        path = converted(source, files, kind)
        settings = {"n_ctx": WINDOW, "flash_attn": is_flash, "logits_all": not is_timed}
        model = llama_cpp.Llama(str(path), verbose=False, **settings, **_threads)
        yield from tasks(
            arrays,
            kind + ", flash" * is_flash,
            partial(_generate, model),
            partial(_logits, model),
            lambda path=path: path.stat().st_size,
        )
