"""`python -m bench [NAME]...` runs the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def main(names: list[str]) -> int:
    known = sorted(path.stem for path in HERE.glob("[!_]*.py"))
    if unknown := [name for name in names if name not in known]:
        print(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(known)}", file=sys.stderr)
        return 2
    failed = False
    for name in names or known:
        print(f"== {name}", flush=True)
        failed |= subprocess.call([sys.executable, "-m", f"bench.{name}"], cwd=HERE.parent) != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
