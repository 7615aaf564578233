"""Turns what a user's `get_state` gives into what a checkpoint holds, and back, with its types."""

import collections
import pickle
from typing import Any

import cloudpickle
import numpy as np

from dopa_ext.core.errors import ContractError

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "Counter": collections.Counter,
    "OrderedDict": collections.OrderedDict,
}


def pack(value: Any, owner: str) -> list[Any]:
    """Gives a copy as [kind, content], since JSON would turn tuples into lists and keys into text.

    `owner` names the class whose state it is, for a message.
    """
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
    # The type must be exact, since a subclass would come back as its parent.
    if type(value) in (bool, int, float, str, type(None)):
        return ["plain", value]
    if type(value) is bytes:
        return ["bytes", np.frombuffer(value, np.uint8)]
    for kind, cls in _MAPPINGS.items():
        if type(value) is cls:
            return [kind, [[pack(key, owner), pack(item, owner)] for key, item in value.items()]]
    if type(value) is collections.deque:
        return ["deque", pack((list(value), value.maxlen), owner)]
    for kind, cls in _COLLECTIONS.items():
        if type(value) is cls:
            return [kind, [pack(item, owner) for item in value]]
    try:
        return ["pickle", np.frombuffer(cloudpickle.dumps(value), np.uint8)]
    except (pickle.PickleError, TypeError, ValueError) as error:
        raise ContractError(
            f"{owner}.get_state() holds a {type(value).__name__}, which a checkpoint cannot hold "
            f"({error}). Leave it out, or give the numbers from which it can be made again."
        ) from None


def unpack(packed: list[Any], pickles: bool = False) -> Any:
    """Inverts `pack`. Only a resume allows `pickles`, since loading a pickle can run code."""
    kind, content = packed
    match kind:
        case "plain":
            return content
        case "array":
            return content.copy()
        case "scalar":
            return content[()]
        case "bytes":
            return content.tobytes()
        case "pickle":
            if not pickles:
                raise ContractError(
                    "A saved policy holds a pickle, which dopa_ext never puts there."
                )
            return pickle.loads(content.tobytes())
        case _ if kind in _MAPPINGS:
            return _MAPPINGS[kind]({unpack(k, pickles): unpack(v, pickles) for k, v in content})
        case "deque":
            return collections.deque(*unpack(content, pickles))
    return _COLLECTIONS[kind](unpack(item, pickles) for item in content)
