"""The error for a run that may not go on with a folder, and its message."""

from ..errors import WordtableError
from ..runtime.logs import list_some
from .steps import Refusal, Refuse

_MOST_SHOWN = 6


class TableRefused(WordtableError):
    """A run may not go on with the folder. `refuse` says why."""

    def __init__(self, refuse: Refuse, url: str) -> None:
        super().__init__(refuse, url)
        self.refuse = refuse
        self._url = url

    def describe(self, quotes_corpus: bool = True) -> str:
        texts = [difference.text for difference in self.refuse.differences]
        match self.refuse.refusal:
            case Refusal.MADE_OTHERWISE:
                return self._describe_other_table(texts)
            case Refusal.LACKS_SUMS:
                cause = "it lacks the sums that an update needs, which only a run with output.update keeps"
                return self._describe_other_table([cause, *texts])
            case Refusal.REPLACED:
                return f"Another run has replaced the table in {self._url}: {texts[0]}.\nGive each its own output.dir."
            case Refusal.REMOVED:
                return f"Another run has replaced or removed the table in {self._url}. Run the command again."
            case Refusal.INPUT_CHANGED:
                return texts[0]
            case Refusal.NEEDS_TABLE if self.refuse.lost:
                lost = list_some(self.refuse.lost)
                return f"The table in {self._url} has lost {lost}.\nRun the command that made it first."
            case Refusal.NEEDS_TABLE:
                return f"output.dir={self._url} holds no whole, finished table.\nRun the command that makes it first."
            case Refusal.TOO_MANY_ROWS:
                return self._describe_losses(texts)

    def _describe_other_table(self, texts: list[str]) -> str:
        shown = "; ".join(texts[:_MOST_SHOWN])
        if len(texts) > _MOST_SHOWN:
            shown += f"; and {len(texts) - _MOST_SHOWN} more"
        update = " output.update=append adds new files, and sync also follows changes."
        return (
            f"output.dir={self._url} holds a table that was made otherwise: {shown}.\n"
            "Go back to what it was made with, choose another output.dir, or replace it with output.overwrite=true."
            f"{update if self.refuse.could_update else ''}"
        )

    def _describe_losses(self, texts: list[str]) -> str:
        losses = self.refuse.losses
        assert losses is not None
        because = f" It would replace the table, because {'; '.join(texts[:_MOST_SHOWN])}." if texts else ""
        return (
            f"This run would remove {losses.describe()}, and not make them again.{because} That is "
            f"{losses.unasked_share:.0%} of {self._url}, which is more than output.max_drop allows, "
            "so nothing is changed.\n"
            "Check that the whole corpus is there. If those rows are to go, set output.max_drop=1."
        )
