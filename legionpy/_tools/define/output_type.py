"""The annotation of a parameter that says what type a function's result is to have."""

from typing import Annotated, Any

# A snippet passes a type, such as `list[Invoice]`, or a list of choices. The function receives a
# JSON Schema and returns JSON data that fits it, and the snippet gets a value of its type.
OutputType = Annotated[Any, "the type of the result"]
