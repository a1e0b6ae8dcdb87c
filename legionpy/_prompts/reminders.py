"""What tools have to say along with a task, such as that something was kept for this user."""

from collections.abc import Iterable, Iterator

from legionpy._prompts import notice
from legionpy._prompts.marking import as_data
from legionpy._store.protocol import Store
from legionpy._tools import Offering


def reminders(
    offering: Offering, store: Store | None, identity: str | None, earlier: Iterable[str]
) -> Iterator[str]:
    """Leaves out each that is what its tool said last, in the `earlier` prompts."""
    speakers = [t for t in offering.toolset if hasattr(type(t.target), "__legionpy_reminder__")]
    prompts = list(earlier) if speakers else []
    for tool in speakers:
        if text := tool.target.__legionpy_reminder__(store, identity):
            heading = f"{notice('reminder', tool=tool.name)}\n"
            latest = next((prompt for prompt in reversed(prompts) if heading in prompt), "")
            if (reminder := heading + as_data(text)) not in latest:
                yield reminder
