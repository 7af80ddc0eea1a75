"""Converts between units given as text. pint is loaded only when two of them differ."""

import re
import sys
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from ..errors import InputError

# What instruments, UDUNITS and astropy write, and pint lacks or takes for something else.
_DEFINITIONS = """
jansky = 1e-26 * watt / meter ** 2 / hertz = Jy
dobson_unit = 2.6867e20 * molecule / meter ** 2 = DU
ppb = 1e-9
ppt = 1e-12
mb = millibar
ct = count = _ = cts
@alias angstrom = Angstrom = AA
@alias degree = degrees_north = degrees_east = degree_north = degree_east = Degrees
@alias degree_Celsius = Celsius = deg_C = degrees_C = degree_C = degrees_Celsius
@alias kelvin = Kelvin = degrees_K
@alias particle = molec
"""
_CELSIUS = r"(°C|deg(ree)?s?[_ ]?C(elsius)?\b|[Cc]elsius)"
_SPELLINGS = [
    (rf"^{_CELSIUS}$", "degC"),
    # Within a product, as in "°C/km", a degree is a difference.
    (rf"^(?!{_CELSIUS}$)(.*?){_CELSIUS}", r"\4kelvin"),
    (r"\bppmv\b", "(umol/mol)"),
    (r"\bppbv\b", "(nmol/mol)"),
    (r"\bpptv\b", "(pmol/mol)"),
    (r"^(dimensionless|unitless|none|-)$", "1"),
    (r"(?<=[^\W\d])\.(?=[^\W\d])|(?<=\d)\.(?=[^\W\d])", " "),
    # Powers as in "W m-2 sr-1", "cm2" and "Hz(1/2)". The e of "1e-6" is no unit.
    (r"(?<=[^\W\d]|\))(?<!\d[eE])([-+]?\d+|\(-?\d+/\d+\))", r"**\1"),
]
_SYMBOL = re.compile(r"(?<![\w.])[A-Za-zµμ_]+")


def quantity_units(value: Any) -> str | None:
    """The units of an astropy or pint quantity as text, and None for anything else."""
    if hasattr(type(value), "magnitude"):
        return f"{value.units:~D}".replace("Δ", "") or "1"
    unit = getattr(value, "unit", None)
    return str(unit) or "1" if hasattr(unit, "decompose") else None


def text_of_units(units: Any) -> str | None:
    """Units as text, from text or from a unit of astropy or pint."""
    return units if units is None or isinstance(units, str) else quantity_units(1.0 * units) or str(units)


def conversion(have: str | None, want: str | None, what: str) -> tuple[float, float]:
    """The factor and the offset that take values from one unit to another. Unless both are stated, nothing changes."""
    if have is None or want is None or have == want:
        return 1.0, 0.0
    if (line := _affine_map(have, want)) is None:
        raise InputError(f"{what} is in {have!r}, which cannot be converted to {want!r}. Correct one of the two.")
    return line


def convertible(have: str, want: str) -> bool:
    """Whether `conversion` would succeed."""
    return have == want or _affine_map(have, want) is not None


@lru_cache(256)
def _affine_map(have: str, want: str) -> tuple[float, float] | None:
    registry = _registry()
    try:
        source, target = _parse(have), _parse(want)
        ratios = {_ratio_of(have, source), _ratio_of(want, target)} - {None}
        if _power_of_angle(source) != _power_of_angle(target) or len(ratios) > 1:
            return None
        zero, one, two = (
            registry.Quantity(x * source.magnitude, source.units).m_as(target.units) / target.magnitude
            for x in (0.0, 1.0, 2.0)
        )
    except Exception:
        # pint's parser raises errors of many kinds, some of them from Python's tokenizer.
        return None
    # Logarithmic units such as dBm have no factor. The rounding makes 1 mJy exactly 0.001 Jy.
    is_line = abs(two - 2 * one + zero) <= 1e-9 * abs(one - zero)
    return (float(f"{one - zero:.{15 if zero == 0 else 12}g}"), float(zero)) if is_line else None


def _power_of_angle(quantity: Any) -> float:
    """The power of the radian in some units. pint ignores it, and would convert a radiance to a flux."""
    return dict(_registry().Quantity(1.0, quantity.units).to_root_units().unit_items()).get("radian", 0)


def _ratio_of(text: str, quantity: Any) -> str | None:
    """Whether a mixing ratio is by mass or by number, which pint cannot tell apart. None for any other units."""
    symbols = map(_registry().Unit, _SYMBOL.findall(_respelled(text))) if quantity.dimensionless else []
    dimensions = {str(unit.dimensionality) for unit in symbols if not unit.dimensionless}
    return None if not dimensions else "mass" if dimensions == {"[mass]"} else "number"


def _respelled(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text.strip())
    return text


def _parse(text: str) -> Any:
    registry, text = _registry(), _respelled(text)
    for symbol in _SYMBOL.findall(text):
        if symbol not in registry:
            registry.define(f"{symbol} = {_definition(symbol)}")
    return registry.Quantity(registry.parse_expression(text))


def _definition(symbol: str) -> str:
    """A definition of a unit that pint lacks: astropy's if loaded, or else a new dimension, as for DN in DN/s."""
    if astropy := sys.modules.get("astropy.units"):
        with suppress(ValueError):
            unit = astropy.Unit(symbol).decompose()
            if all(str(base) in _registry() for base in unit.bases):
                return " * ".join([f"{unit.scale:.17g}", *map("{} ** {}".format, unit.bases, map(float, unit.powers))])
    return f"[{symbol}_]"


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    registry.load_definitions(_DEFINITIONS.strip().splitlines())
    return registry
