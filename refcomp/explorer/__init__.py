"""The explorer: what a schedule did, why each buffer has its size, and where the time goes.

Each view is worked out here as plain records, with the sentences that it opens with. `page/` draws
them in a browser, through `rendering.py`, and `terminal.py` prints them.

    explanation.py    `explain`, and what it gives
    program.py        the views of a scheduled program, gathered
    wording.py        numbers and lists as they stand in a sentence
    sample.py         sizes and inputs to run on
    origins.py        the user's lines and steps behind each statement, for `listings.py`
    timeline.py       the loops after each pass, and from `replay.py` after each step
    derivations.py    how each buffer came by its size
    guards.py         the tests that are left in the loops, and why
    counts.py         the loads, stores and recomputation of the whole program, by `domains.py`
    miniature.py      the same schedule on a corner of the outputs
    access_log.py     every load and store of that corner, for the player
    speed.py          arithmetic, bytes and time, against `roofline.py`
    vectors.py        which loops became vector code, by `assembly.py` and `instruction_kinds.py`
    comparison.py     two schedules side by side

    model.py          the views of a model, gathered
    graphs.py         its graph after each pass, with the blocks that `repeats.py` finds
    kernels.py        its kernels' names, times and variants
    memory.py         its arena
"""

from refcomp.explorer.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
