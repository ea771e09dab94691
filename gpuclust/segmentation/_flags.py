"""Messages name the command's flags. This module rewords them for callers in Python."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpuclust.segmentation._choices import METHODS, METRICS

_SWITCHES = "header|codes|coordinates|quotes|log|lines"
_VALUED = "header-rows|skip|sep|encoding|sheet|na|decimal|blank|scale|method|metric|eps|min-samples|min-cluster-size"
_NAMING = "columns|ignore|categorical|numeric|outcome|text|labels|stop-words"
_FLAG = re.compile(
    rf"(?<![\w'-])--(?:({_VALUED}|{_NAMING})|(no-)?({_SWITCHES}))\b"
    rf"(?: (\d+|N|';'|[.,](?= |$)|(?:zero|missing|{'|'.join(METHODS + METRICS)})\b))?"
)


def _as_keyword(flag: re.Match[str]) -> str:
    name, negated, switch, value = flag.groups("")
    if switch:
        return f"{switch}={not negated}{value and ' ' + value}"
    return f"{name.replace('-', '_')}={value if value[:1] in ('', 'N', chr(39)) or value.isdecimal() else repr(value)}"


def in_keywords(message: str) -> str:
    """Reword a message so that it names `header=False` where the command would name `--no-header`."""
    return _FLAG.sub(_as_keyword, re.sub(r", or --predict-sheet", "", message).replace("--array", "--sheet"))


@contextmanager
def keyword_errors() -> Iterator[None]:
    """Reword the errors that name a command's flags."""
    try:
        yield
    except ValueError as error:
        if type(error) is ValueError or type(error).__module__.startswith(__package__):
            error.args = (in_keywords(str(error)),)
        raise
