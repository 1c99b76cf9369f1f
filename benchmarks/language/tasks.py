"""What each library is asked to do with a model, written once for both."""

from itertools import count, cycle, islice

import numpy as np

PROMPT_TOKENS = 256
NEW_LENGTHS = range(32, 49)
# Decoding is timed at each of this many positions in turn, after a short prompt.
DECODED, BEFORE_DECODING = 128, 32
WINDOW, WINDOWS = 512, 4


def tasks(arrays, setup, generate, logits, size):
    """The variant `setup` of the wanted task, which gives the call to time or else its result.

    `generate(prompt)` yields greedy tokens, `logits(tokens)` has a row for each, and `size()` is
    that of the file.
    """
    text, starts = arrays["text"], count()

    def prompt(length):
        # Each begins with another token, so that none finds its start in a cache.
        return [1000 + next(starts) % 1000, *text[1:length]]

    def decoding():
        while True:  # The median leaves out the rare call that also reads a prompt.
            yield from islice(generate(prompt(BEFORE_DECODING)), DECODED)

    def perplexity():
        losses = []
        for window in np.reshape(text, (WINDOWS, WINDOW)).tolist():
            scores = logits(window)[:-1]
            scores = scores - scores.max(axis=1, keepdims=True)
            totals = np.log(np.exp(scores).sum(axis=1, dtype=np.float64))
            losses.append(totals - scores[np.arange(WINDOW - 1), window[1:]])
        return None, float(np.exp(np.mean(losses)))

    lengths = cycle(NEW_LENGTHS)
    every = {
        "decoding": lambda: (decoding().__next__, None),
        "prompt": lambda: (lambda: next(generate(prompt(PROMPT_TOKENS))), None),
        "first token": lambda: (lambda: next(generate(prompt(next(lengths)))), None),
        "perplexity": perplexity,
        "file": lambda: (None, size()),
    }
    return [(setup, every[arrays["task"]])]
