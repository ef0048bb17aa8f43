"""Judge classifiers: metrics with intervals, reports that conclude, and nightly audits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polareval import expr
    from polareval.audit.history.store import audit_history
    from polareval.audit.run import run_audit
    from polareval.cross_validation import cross_validate
    from polareval.engine.metrics.counts import Metric
    from polareval.errors import PolarevalError
    from polareval.estimators import from_estimators, scorer
    from polareval.evaluation import Evaluation, evaluate

__version__ = "0.1.0"
__all__ = [
    "Evaluation",
    "Metric",
    "PolarevalError",
    "audit_history",
    "cross_validate",
    "evaluate",
    "expr",
    "from_estimators",
    "run_audit",
    "scorer",
]

# Names load on first use, so that `polareval --help` waits for no library.
_HOMES = {
    "Evaluation": "evaluation",
    "Metric": "engine.metrics.counts",
    "PolarevalError": "errors",
    "audit_history": "audit.history.store",
    "cross_validate": "cross_validation",
    "evaluate": "evaluation",
    "from_estimators": "estimators",
    "run_audit": "audit.run",
    "scorer": "estimators",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'polareval' has no attribute {name!r}")
    module = import_module(f"polareval.{_HOMES.get(name, name)}")
    return globals().setdefault(name, getattr(module, name) if name in _HOMES else module)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
