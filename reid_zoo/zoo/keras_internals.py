"""Finds the classes that Keras serialises but does not export, by way of what it does export."""

import sys

import keras

# One function from each file of operations that do nothing but arithmetic.
_ARITHMETIC = (keras.ops.add, keras.ops.relu, keras.ops.rsqrt)


def functional_class() -> type:
    """The class of `keras.Model(inputs, outputs)`."""
    x = keras.Input((1,), name="x")
    return type(keras.Model(x, x, name="x"))


def operation_class(name: str) -> type | None:
    """The class that stands for a `keras.ops` function in a graph, such as "Concatenate"."""
    for function in (keras.ops.cast,) if name == "Cast" else _ARITHMETIC:
        found = getattr(sys.modules[function.__module__], name, None)
        is_operation = isinstance(found, type) and issubclass(found, keras.Operation)
        if is_operation and found.__module__ == function.__module__:
            return found
    return None
