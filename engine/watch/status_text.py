"""What `paribus status` prints."""

from collections.abc import Iterator

from paribus.engine.core.display import Table, one_line
from paribus.engine.watch.states import ACTIVE, WorkState, duration

_COUNTS = {"run": "steps", "trial": "steps", "grid": "runs", "task": "runs", "pairs": "pairs", "study": "units"}


def status_text(work: WorkState) -> str:
    left = _time_left(work)
    facts = [work.state, _progress(work), _loss(work), _speed(work), left and f"about {left} left"]
    title = f"{work.name} ({work.description})" if work.description else work.name
    blocks = [one_line(f"{title}: {', '.join(filter(None, facts))}")]
    if work.units:
        table = Table([work.units[0].kind if work.kind == "grid" else "unit"], left=(0, 1, 6))
        table.header += ["state", "done", "loss", "speed", "left", ""]
        for unit in work.units:
            figures = _progress(unit), _loss(unit).removeprefix("loss "), _speed(unit), _time_left(unit)
            table.add_row(unit.name, unit.state, *figures, unit.description)
        blocks.append(str(table))
    blocks.append("\n".join(map(one_line, _remarks(work))))
    return "\n\n".join(filter(None, blocks))


def _progress(work: WorkState) -> str:
    if work.total is None:
        return f"{work.done:,} finished" if work.done else ""
    reached = f" (reached {work.step:,})" if work.step and work.step > work.done else ""
    return f"{work.done:,}/{work.total:,} {_COUNTS[work.kind]}{reached}"


def _loss(work: WorkState) -> str:
    return "" if work.loss is None else f"loss {work.loss:.3f}"


def _speed(work: WorkState) -> str:
    if work.tokens_per_s:
        return f"{work.tokens_per_s:,.0f} tokens/s" + (f", MFU {work.mfu:.0%}" if work.mfu else "")
    return f"{duration(work.seconds_each)} a run" if work.seconds_each and work.kind != "pairs" else ""


def _time_left(work: WorkState) -> str:
    return duration(work.seconds_left) if work.seconds_left else ""


def _remarks(work: WorkState) -> Iterator[str]:
    errors = [unit.error for unit in work.units if unit.error]
    for each in (*work.units, work):
        name = "" if each is work else f"{each.name}: "
        if each.error and not (each is work and any(error in each.error for error in errors)):
            yield f"{name}error: {each.error}"
        if each.warning:
            yield f"{name}warning: {each.warning}"
        if each.note and each.state != "blocked":
            yield name + each.note
    if work.command:
        yield f"{'Its command' if work.state in ('finished', *ACTIVE) else 'To go on'}: {work.command}"
