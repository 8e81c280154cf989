"""The digits of a convolution's two operands, gathered from where they lie."""

from dataclasses import dataclass

from ..family import Config, Field, Workgroup

#: The names of each operand's three buffers start with these.
ROLES = ("a", "b")


@dataclass(frozen=True)
class WindowDigits(Config):
    family = "window_digits"
    multiplies = False

    dtype: str
    #: The axes along which a window can leave its array.
    dims: int
    #: For each operand, whether neighbouring threads take neighbouring terms, or else lines.
    along_k: tuple[bool, ...]

    def workgroup(self) -> Workgroup:
        return Workgroup(256, (32, 128), 128)

    @property
    def signature(self) -> tuple[Field, ...]:
        """After its buffers, an operand is numbered words."""
        side = 2 + self.dims + (self.dims + 1) * (4 + self.dims)
        fields = []
        for role in ROLES:
            fields.append(Field(f"{role} source", self.dtype, True))
            fields += Field(role, "float32", True), Field(f"{role} peaks", "float32", True)
            fields += (Field(f"{role} {at}") for at in range(10 + self.dims + 2 * side))
        return (*fields, Field("scans"))
