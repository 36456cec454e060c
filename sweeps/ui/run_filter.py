"""The page's filter, such as `optimizer=adam,sgd lr<0.01 status!=failed`. A run must meet every term."""

import operator
import re
import shlex
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import is_number, word
from sweeps.stats.intervals import Floats, Mask
from sweeps.wording import suggest

NONE = "none"  # a parameter that a run lacks, or a metric that it failed to give

_TERM = re.compile(r"(.+?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)
_SEVERAL = re.compile(r",(?=[\w./+-]+[=<>!])")
_ORDER: dict[str, Callable[[Floats, float], Mask]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def values_of(data: Data, metric: str) -> Floats:
    """Return what each run has reached of a metric, however it ended; NaN if it failed or diverged."""
    values = numbers(data.runs[metric])
    return np.where(data.metric_of(metric, values).failed | ~np.isfinite(values), np.nan, values)


def terms_in(text: str) -> list[str]:
    try:
        return shlex.split(re.sub(r"\s*(!=|<=|>=|==|=|<|>|,|\.\.)\s*", r"\1", text))
    except ValueError:
        raise SweepError("a quotation mark is not closed.") from None


def matching(data: Data, text: str) -> Mask:
    """Return the runs that meet a filter. A word by itself is looked for in names, ids, statuses and errors."""
    chosen = np.ones(len(data.runs), bool)
    for term in (term for term in terms_in(text) if term.lower() not in ("and", "&&", "&")):
        if (is_named := data.runs["run"] == term).any():
            chosen &= is_named.to_numpy()
        elif len(several := _SEVERAL.split(term)) > 1:  # as in a run's name
            chosen &= matching(data, shlex.join(several))
        elif parts := _TERM.fullmatch(term):
            chosen &= _meeting(data, term, *parts.groups())
        else:
            texts = (data.runs[name].fillna("") for name in ("run", "run_id", "status", "error"))
            chosen &= np.any([each.str.contains(term, case=False, regex=False) for each in texts], axis=0)
    return chosen


def with_term(text: str, name: str, values: Iterable[str]) -> str:
    """Return the filter with `name=values` in place of what it said of that name."""
    others = [term for term in terms_in(text) if not ((parts := _TERM.fullmatch(term)) and parts[1] == name)]
    quoted = (
        shlex.quote(t) if re.search(r"""[\s'"\\]""", t) else t
        for t in [*others, f"{name}={','.join(values)}"]
    )
    return " ".join(quoted)


def _column(data: Data, name: str) -> str:
    known = [*data.runs.columns]
    found = [name] if name in known else [each for each in known if data.split(each)[1] == name]
    if len(found) != 1:
        hint = f"Name one: {', '.join(found)}." if found else suggest(name, known)
        raise SweepError(f"{'several stages have' if found else 'no run has'} '{name}'. {hint}")
    return found[0]


def _meeting(data: Data, term: str, name: str, sign: str, wanted: str) -> Mask:
    column = data.runs[name := _column(data, name)]
    is_metric = name in data.metric_columns and not np.isnan(numbers(column)).all()
    values = values_of(data, name) if is_metric else numbers(column)
    if sign in _ORDER:
        if (bound := _number(wanted)) is None:
            raise SweepError(f"{term}: a number must follow {sign}.")
        return _ORDER[sign](values, bound)
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    alternatives, found = {wanted, *wanted.split(",")}, np.zeros(len(column), bool)
    if not is_metric and name not in ("run", "run_id"):
        found |= np.array([word(level) in alternatives for level in levels], bool)[codes]
        if not found.any() and name != "status" and not is_number(column) and NONE not in alternatives:
            raise SweepError(f"no run has {name}={wanted}. {suggest(wanted, map(word, levels[:1000]))}")
    elif not is_metric:
        found |= column.isin(alternatives).to_numpy()
    for each in alternatives:
        low, dots, high = (part for part in each.partition(".."))
        bounds = _number(low), _number(high if dots else low)
        if bounds[0] is not None and bounds[1] is not None:
            found |= (values >= min(bounds[0], bounds[1])) & (values <= max(bounds[0], bounds[1]))
        elif each == NONE:
            found |= np.isnan(values) if is_metric else column.isna().to_numpy()
    return ~found if sign == "!=" else found


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
