"""`minimize`, which compiles from SciPy's source with the methods that need no native part."""

from typing import Any

from scipy import optimize

from tensorscript.frontend.core.state.session import invoke
from tensorscript.frontend.lib.scipy.arguments import own_source
from tensorscript.frontend.staging.registry import implements, raw
from tensorscript.ir.errors import CompileError


@implements(optimize.minimize)
@raw
def _minimize(*args: Any, **kwargs: Any) -> Any:
    method = args[3] if len(args) > 3 else kwargs.get("method")
    if method is None or (isinstance(method, str) and method.lower() != "nelder-mead"):
        name = "its default method" if method is None else f"the method {method}"
        raise CompileError(
            f"`scipy.optimize.minimize` is not supported with {name}",
            'Pass `method="Nelder-Mead"`, or call `minimize` outside and compile the objective.',
        )
    return invoke(own_source(optimize.minimize), *args, **kwargs)
