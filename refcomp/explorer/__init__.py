"""The explorer: what a schedule did, why each buffer has its size, and where the time goes.

Each view is worked out here as plain records. `page/` draws them in a browser, and `terminal.py`
as text.

    explanation.py    `explain`, and the page that it saves
    program.py        the views of a scheduled program, gathered
    origins.py        the user's source, and the lines behind each statement
    timeline.py       the loops after each schedule step and each pass
    derivations.py    how each region came about
    guards.py         the tests that are left in the loops, and why
    miniature.py      the same schedule on a corner of the outputs
    trace.py          every load and store of that corner
    sample.py         sizes and inputs to run on
    speed.py          arithmetic, bytes and time, against `roofline.py`
    vectors.py        which loops became vector code
    model.py          a model's kernels and memory, and in `graphs.py` its graph after each pass
"""

from refcomp.explorer.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
