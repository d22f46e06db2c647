"""What a summary's rows say, in the same words for the terminal and the page. All of it is escaped."""

from exitgate.approvals.view import spell_duration
from exitgate.audit.records import Record
from exitgate.policy.wording import NEEDS_POLICY
from exitgate.review.wording import origin, url, word, words
from exitgate.terminal import escape_terminal

_HASH_SHOWN = 12
_GIVE_POLICY = "The log does not tell which lines would safely allow this. Give the policy with -p FILE."


def place(row: Record) -> str:
    return origin(row).removeprefix("https://") or "(no host)"


def path(row: Record) -> str:
    """What follows the place in a URL."""
    return url(row).removeprefix(origin(row)).removeprefix("-")


def attempt(example: Record) -> str:
    named = [word(example[name]) for name in ("method", "path") if example[name]]
    text = (" ".join(named) or "(unreadable)") + ("..." if example["truncated"] else "")
    return text + (f" ({escape_terminal(', '.join(example['operations']))})" if example["operations"] else "")


def causes(denial: Record) -> list[str]:
    """The gate's own sentences, where no lines of policy speak for them."""
    details = () if denial["allow_with"] else (example["detail"] for example in denial["examples"])
    said = dict.fromkeys(detail.removesuffix(f" {NEEDS_POLICY}") for detail in details if detail)
    return [*map(escape_terminal, said), *([_GIVE_POLICY] if denial["needs_policy"] else [])]


def unlisted(denial: Record) -> int:
    """How many of a group's requests are not among its examples."""
    return int(denial["requests"] - sum(example["requests"] for example in denial["examples"]))


def clients(denial: Record, shown: int = 3) -> str:
    names = [name for name in words(denial["clients"]) if name != "default"]
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def answer(approval: Record) -> str:
    text = word(approval["outcome"])
    if approval["seconds"]:
        text += f" for {spell_duration(approval['seconds'])}"
    if approval["by"]:
        text += f" by {word(approval['by'])}"
    return text + (f" ({word(approval['via'])})" if approval["via"] else "")


def change(row: Record) -> str:
    now, before = (word(row[name])[:_HASH_SHOWN] for name in ("policy", "previous"))
    if row["outcome"] == "rejected":
        return f"kept {now}: {escape_terminal(' '.join((row['error'] or '').split()))}"
    return f"{before} to {now}"
