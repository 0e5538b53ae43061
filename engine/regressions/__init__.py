"""The regression statements of the Estimator language: one module for each grammar."""

from typing import Annotated, Any

from skerry.engine.nodes import BlendNode, WeightedSumNode
from skerry.engine.regressions.factors import FactorNode
from skerry.engine.regressions.grid import GridNode
from skerry.engine.regressions.svm import DualSvmNode, PrimalSvmNode


class _KindDiscriminator:
    """Makes pydantic select a stored node's class by its `kind`, without importing pydantic in advance."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import Field

        return handler.generate_schema(Annotated[source, Field(discriminator="kind")])


type AnyNode = Annotated[
    WeightedSumNode | BlendNode | PrimalSvmNode | DualSvmNode | GridNode | FactorNode, _KindDiscriminator()
]
