"""The kit's JSON: what each step gave, and which are left."""

import json

from gpu_kit.steps import PARTS

NEEDS_A_GPU = "needs a real GPU"
_GOOD, _TO_DO = ("passed", "skipped"), ("unfinished", "not run")


class Results:
    """The JSON is replaced after every step, so that a run that is cut off leaves what it has."""

    def __init__(self, path, setting, steps):
        self._path, self.setting = path, setting
        self.steps = {each.title: {"part": each.part, "status": "not run"} for each in steps}

    def take_over(self, path):
        earlier = json.loads(path.read_text())
        if changed := [key for key, value in self.setting.items() if earlier[key] != value]:
            raise ValueError(f"its {changed[0]} differs from this run's")
        self.steps |= {it["name"]: it for it in earlier["steps"] if it["name"] in self.steps}

    def record(self, title, result):
        self.steps[title] = {"part": self.steps.get(title, {}).get("part")} | result
        counts = ", ".join(f"{count} {word}" for word, count in result.get("counts", {}).items())
        seconds = result.get("seconds", 0)
        print(f"{title:<44} {result['status']:<10} {seconds:>6.1f} s  {counts}", flush=True)
        self.write()

    def has_failed(self):
        return any(
            each["status"] not in _GOOD + _TO_DO or each.get("counts", {}).get("failed")
            for each in self.steps.values()
        )

    def left(self, parts=PARTS):
        steps = self.steps.items()
        return [title for title, it in steps if it["status"] in _TO_DO and it["part"] in parts]

    def write(self):
        tests = [test for step in self.steps.values() for test in step.get("tests", [])]
        summary = {"ok": not self.has_failed() and not self.left(), "finished": not self.left()}
        summary["failures"] = [each for each in tests if each["outcome"] == "failed"]
        needing = [each["test"] for each in tests if each.get("reason") == NEEDS_A_GPU]
        steps = [{"name": title} | step for title, step in self.steps.items()]
        whole = summary | self.setting | {"needs_real_hardware": needing, "steps": steps}
        partial = self._path.with_name(f"{self._path.name}.partial")
        partial.write_text(json.dumps(whole, indent=1))
        partial.replace(self._path)
