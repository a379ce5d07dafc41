"""Fits as tables and as JSON. Laws keep the order in which they came: nothing here ranks them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from paribus.engine.core.display import Table, one_line
from paribus.engine.laws.fitting import BestSize, Fit, Fits, Interval, Undetermined
from paribus.engine.laws.law import Law

NOT_COMPARABLE = (
    "Each law has its own kind of loss, so a lower one is not a better model. Compare task scores at equal FLOPs."
)

_COUNTS = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}


def law_tables(fits: Fits, budgets: Sequence[float] = ()) -> list[Table]:
    """Warnings, constants, the self-test, and the best sizes of each law. A table without rows is left out."""
    fitted = {name: fit for name, fit in fits.items() if isinstance(fit, Fit)}
    shared = [_warnings(fits), _constants(fitted, several=len(fits) > 1), _self_test(fitted)]
    if list(fits) == [""]:
        shared = [_without_names(table) for table in shared]
    # Apart, because in one table the losses of several laws at one budget would invite comparison.
    own = [_best_sizes(name, fit, budgets) for name, fit in fitted.items()]
    return [table for table in shared + own if table.rows]


def _without_names(table: Table) -> Table:
    left = [at for at in range(len(table.header)) if at + 1 in table.left]
    return Table(table.header[1:], [row[1:] for row in table.rows], table.caption, left)


def _warnings(fits: Fits) -> Table:
    def sentences(fit: Fit | Undetermined) -> Iterator[str]:
        if isinstance(fit, Undetermined):
            yield f"There is no law. {fit}"
            return
        if not fit.determined:
            yield "The points do not determine the law, so no best size is given."
        yield from fit.warnings

    rows = [[name, sentence] for name, fit in fits.items() for sentence in sentences(fit)]
    return Table(["Law", "Warning"], rows, left=(0, 1))


def _constants(fits: dict[str, Fit], several: bool) -> Table:
    caption = "Loss = E + A/N^alpha + B/D^beta, for N parameters and D tokens."
    table = Table(["Law", "", *Law._fields], caption=caption + f"\n{NOT_COMPARABLE}" * several, left=(0, 1))
    for name, fit in fits.items():
        low, high = zip(*fit.intervals.values(), strict=True)
        table.add_row(name, f"Fit of {len(fit.points):,} points", *map(_constant, fit.law))
        table.add_row("", "95% interval, from", *map(_constant, low))
        table.add_row("", "to", *map(_constant, high))
    return table


def _self_test(fits: dict[str, Fit]) -> Table:
    caption = "The run with the most FLOPs, as predicted by a fit of the others."
    table = Table(["Law", "Parameters", "Tokens", "Loss", "Predicted", "Error"], caption=caption)
    for name, fit in fits.items():
        if held := fit.held_out:
            size = _count(held.point.parameters), _count(held.point.tokens)
            table.add_row(name, *size, _constant(held.point.loss), _constant(held.predicted), f"{held.error:+.2%}")
    return table


def _best_sizes(name: str, fit: Fit, budgets: Sequence[float]) -> Table:
    cost = f"{fit.cost.factor:.3g} N{f'^{fit.cost.exponent:.3f}'.removesuffix('^1.000')} D"
    whose = f" of {one_line(name)}" if name else ""
    caption = f"The best size{whose} for a budget, with 95% intervals. A run costs {cost} FLOPs."
    table = Table(["FLOPs", "Parameters", "Tokens", "Loss", "Extrapolated"], caption=caption, left=())
    for best in fit.best_sizes(budgets):
        point, intervals = best.point, best.intervals
        table.add_row(
            f"{point.flops:.2e}",
            _with_interval(_count, point.parameters, intervals["parameters"]),
            _with_interval(_count, point.tokens, intervals["tokens"]),
            _with_interval(_constant, point.loss, intervals["loss"]),
            "yes" if best.extrapolated else "no",
        )
    return table


def _with_interval(shown: Callable[[float], str], value: float, interval: Interval) -> str:
    return f"{shown(value)} ({' to '.join(map(shown, interval))})"


def _constant(value: float) -> str:
    return f"{value:.3f}" if value < 100 else f"{value:,.0f}" if value < 1e6 else f"{value:.2e}"


def _count(value: float) -> str:
    """To three digits, as in 1.31T."""
    rounded = float(f"{value:.3g}")
    unit = next((name for name, size in _COUNTS.items() if size <= rounded < 1000 * size), "")
    return f"{rounded / _COUNTS.get(unit, 1):.3g}{unit}"


def laws_json(fits: Fits, budgets: Sequence[float] = ()) -> dict[str, Any]:
    """Named laws stand under `laws`. An only law also stands at the top level."""
    laws = {name: _law_json(fit, budgets) for name, fit in fits.items()}
    top = {"note": NOT_COMPARABLE} if len(laws) > 1 else next(iter(laws.values()))
    return top if list(laws) == [""] else {**top, "laws": laws}


def _law_json(fit: Fit | Undetermined, budgets: Sequence[float]) -> dict[str, Any]:
    if isinstance(fit, Undetermined):
        return {"determined": False, "warnings": [str(fit)]}

    def best_size(best: BestSize) -> dict[str, Any]:
        return {**best.point._asdict(), "intervals": best.intervals, "extrapolated": best.extrapolated}

    held = fit.held_out
    return {
        **fit.law._asdict(),
        "intervals": fit.intervals,
        "determined": fit.determined,
        "warnings": fit.warnings,
        "points": len(fit.points),
        "huber_loss": fit.objective,
        "held_out": held
        and {**held.point._asdict(), "seeds": held.seeds, "predicted": held.predicted, "error": held.error},
        "cost": fit.cost._asdict() if fit.determined else None,
        "best_sizes": [best_size(best) for best in fit.best_sizes(budgets)],
    }
