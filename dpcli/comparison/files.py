"""Where a comparison writes, and whether it may."""

from collections.abc import Sequence
from pathlib import Path

from dpcli.comparison.candidates import Candidate
from dpcli.records import record
from dpcli.runs.atomic import remove_litter
from dpcli.runs.folders import OUTPUTS, refusal
from dpcli.runs.protection import Inputs

JSON, PAGE, RUNS = "comparison.json", "comparison.html", "runs"


@record
class Files:
    junit: Path | None
    folder: Path | None

    def require_free_folder(self, force: bool) -> None:
        if not (self.folder and self.folder.is_dir()):
            return
        remove_litter(self.folder)
        held = {path.name for path in self.folder.iterdir()}
        # A comparison that was stopped, or could not write its files, has left only its runs.
        if held and not (force and (JSON in held or held == {RUNS})):
            raise refusal(self.folder, "this folder is not empty; --force allows one that holds an earlier comparison")

    def protect(self, candidates: Sequence[Candidate]) -> None:
        """Refuse to replace what the candidates were read from, or a file of a run that is yet to be solved."""
        problems = [each.problem for each in candidates if each.problem]
        read = [file for problem in problems for file in problem.source.inputs]
        read += [each.summary_file for each in candidates if each.summary_file]
        outputs = [self.folder / JSON, self.folder / PAGE] if self.folder else []
        outputs += [self.junit] if self.junit else []
        Inputs.of_runs([each.entry.run for each in candidates if each.entry.run], read).protect(*outputs)
        if not self.junit:
            return
        junit = self.junit.resolve()
        parents = {(self.folder / RUNS if self.folder else OUTPUTS / problem.name).resolve() for problem in problems}
        in_new_run = any(
            path.parent in parents and path.name.isdigit() and not path.exists() for path in (junit, *junit.parents)
        )
        needed = [*parents, *([self.folder.resolve()] if self.folder else [])]
        if in_new_run or any(folder.is_relative_to(junit) for folder in needed):
            raise refusal(self.junit, "this comparison needs this place for its own files; write somewhere else")
