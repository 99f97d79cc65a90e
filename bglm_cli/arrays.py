"""Array types. Shapes in comments use S for draws, N for rows, P for parameters, U for group effects."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
