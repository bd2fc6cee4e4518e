"""A function's parameter and result types."""

from msgspec import Struct


class Param(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    type: str


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    """Types are inline text in canonical spacing, so equal text means equal types."""

    params: tuple[Param, ...] = ()
    ok: str | None = None  # None: the arm has no type
    err: str | None = None

    @property
    def return_type(self) -> str:
        if self.err is not None:
            return f"result<{self.ok or '_'}, {self.err}>"
        return "result" if self.ok is None else f"result<{self.ok}>"

    def is_interchangeable_with(self, other: "Signature") -> bool:
        """Parameters are positional, so their names do not count."""
        same_params = [param.type for param in self.params] == [param.type for param in other.params]
        return same_params and (self.ok, self.err) == (other.ok, other.err)
