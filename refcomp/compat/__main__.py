"""`python -m refcomp.compat script.py [arguments]` runs a classic TVM script."""

import runpy
import sys
from pathlib import Path

from refcomp.compat import install

_USAGE = "usage: python -m refcomp.compat script.py [arguments]"


def main() -> None:
    script = sys.argv[1] if sys.argv[1:] else ""
    if script in ("-h", "--help"):
        return print(_USAGE)
    if not Path(script).is_file():
        print(f"refcomp: there is no script {script}" if script else _USAGE, file=sys.stderr)
        sys.exit(2)
    install()
    del sys.argv[0]
    sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
