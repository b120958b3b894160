"""How the lessons print and time things."""

import timeit


def show(label, thing):
    """Print `thing` after its label, or under it if it is long."""
    text = str(thing).rstrip()
    print(f"{label}:\n{text}\n" if "\n" in text or len(text) > 60 else f"{label}: {text}\n")


def best_time(call):
    """The shortest time of a few calls, in seconds. The others were disturbed by something."""
    return min(timeit.repeat(call, number=1, repeat=5))
