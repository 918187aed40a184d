"""What the open page costs the collector, on a live simulated drive. Needs scripts/setup's workspace.

python benchmarks/page.py
"""

import re
import sys
import tempfile
import time
from pathlib import Path

from depthrig.dataset.drive import open_drives
from measure import node_pid, process_figures

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from browser import open_page
from harness import Ros, wait_for

SPELL_S = 25


def cpu_s(pid: int, *, descendants: bool = False) -> float:
    lists = Path(f"/proc/{pid}").glob("task/*/children") if descendants else ()
    children = [int(child) for path in lists for child in path.read_text().split()]
    return process_figures(pid)[0] + sum(cpu_s(child, descendants=True) for child in children)


def watch(title: str, data: Path, collector: int, browser: int = 0) -> None:
    def totals() -> tuple[float, ...]:
        counts = open_drives(data)[0].info["counts"]
        lost = sum(count for why, count in counts["dropped"].items() if why != "unfinished")
        return counts["pairs"], lost, cpu_s(collector), browser and cpu_s(browser, descendants=True)

    before = totals()
    time.sleep(SPELL_S)
    pairs, lost, ours, theirs = (after - earlier for after, earlier in zip(totals(), before, strict=True))
    cores = f"collector {ours / SPELL_S:.1%} of a core, browser {theirs / SPELL_S:.1%}"
    print(f"{title}: {pairs} pairs in {SPELL_S} s, {lost} dropped; {cores}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Ros(Path(folder, "ros")) as ros:
        data = Path(folder, "data")
        launch = ros.launch("collect.launch", simulate="true", out=data, page_port=0)
        url = wait_for(lambda: re.search(r"The page is at (\S+)", launch.log.read_text()), "the page")[1]
        wait_for(lambda: len(list(data.glob("*/*_depth.png"))) > 30, "pairs")
        collector = node_pid(ros.master, "/collector")
        watch("page closed", data, collector)
        with open_page(url) as page:
            session = page.context.browser.new_browser_cdp_session()
            processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
            time.sleep(5)
            watch("page open", data, collector, next(p["id"] for p in processes if p["type"] == "browser"))


if __name__ == "__main__":
    main()
