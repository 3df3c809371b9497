"""The registry of copula families."""

import re
from collections.abc import Callable

from bayescop.copulas.amh import AMH
from bayescop.copulas.archimedean import Archimedean
from bayescop.copulas.base import Copula
from bayescop.copulas.bb7 import BB7
from bayescop.copulas.chesneau import Chesneau
from bayescop.copulas.clayton import Clayton
from bayescop.copulas.fgm import FGM
from bayescop.copulas.frank import Frank
from bayescop.copulas.gaussian import Gaussian
from bayescop.copulas.gumbel import Gumbel
from bayescop.copulas.independence import Independence
from bayescop.copulas.joe import Joe
from bayescop.copulas.normal_mode import NormalMode
from bayescop.copulas.normal_mode_series import NormalModeSeries
from bayescop.copulas.plackett import Plackett
from bayescop.copulas.student import Student
from bayescop.errors import InputError

FAMILIES: dict[str, type[Copula]] = {
    family.family: family
    for family in (
        AMH,
        BB7,
        Chesneau,
        Clayton,
        FGM,
        Frank,
        Gaussian,
        Gumbel,
        Independence,
        Joe,
        NormalMode,
        NormalModeSeries,
        Plackett,
        Student,
    )
}


def copula(name: str | Copula) -> Copula:
    """A copula by name: "gaussian", "clayton180", "nm(1,2)", "chesneau(2,1,3,1)", ..."""
    if isinstance(name, Copula):
        return name
    pattern = rf"({'|'.join(FAMILIES)}|t)(?:\(([^()]+)\))?(90|180|270)?(\.t)?"
    if parts := re.fullmatch(pattern, str(name).lower().replace(" ", "")):
        try:
            shape = [float(number) for number in parts[2].split(",")] if parts[2] else []
            family: Callable[..., Copula] = Student if parts[1] == "t" else FAMILIES[parts[1]]
            found = family(*shape, rotation=int(parts[3] or 0))
            return found.transposed() if parts[4] else found
        except (TypeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
    raise InputError(
        f"Unknown copula {name!r}. The families are {', '.join(FAMILIES)}; write mode numbers as "
        "in 'nm(1,2)', 'series(4,4)' or 'chesneau(2,1,3,1)', and a rotation as in 'clayton180'."
    )


def mother(name: str | Copula, role: str = "mother") -> Archimedean:
    """A copula that exists in any dimension, as a mother or a daughter must."""
    found = copula(name)
    if not isinstance(found, Archimedean) or found.rotation:
        choices = ", ".join(
            key for key, family in FAMILIES.items() if issubclass(family, Archimedean)
        )
        raise InputError(
            f"{found.name} can't be a {role} copula. Choose from {choices}, unrotated."
        )
    return found
