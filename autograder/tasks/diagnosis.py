"""From what was observed in one warm round of a slow answer to advice. It never affects a score."""

from collections.abc import Mapping

# In order of how much each usually costs: the count, the least worth a mention, the advice, and
# where the book explains it. One trace or compile is not worth it, since some tasks start cold in
# every round.
_SIGNS = (
    ("traces", 2, "Your code was traced {} in one round, after the warm-up", "chapter 5"),
    ("xla_compiles", 2, "XLA compiled code {} in one round, after the warm-up", "chapter 7"),
    ("iterators", 2, "A tf.data iterator was created {} in one round", "chapter 8"),
    ("eager_ops", 100, "Python ran a TensorFlow op outside a graph {} in one round", "chapter 6"),
    ("graph_calls", 16, "Python called a graph {} in one round", "chapters 3 and 8"),
)


def diagnose(observed: Mapping[str, object], uses_the_book: bool) -> tuple[str, ...]:
    advice = []
    for name, least, words, chapters in _SIGNS:
        count = observed.get(name)
        if isinstance(count, int) and least <= count < 10**7:
            sentence = words.format(f"{count:,} times")
            advice.append(f"{sentence}: see {chapters}." if uses_the_book else f"{sentence}.")
    return tuple(advice[:3])
