"""The one way in for users' values: settles their numbers, mask, labels and units, whatever holds them."""

from .array import Labelled, Units
from .containers import column_names, is_array, joined, labelled, plain, stacked
from .form import Form
from .labels import Axis, as_labels, is_count, matches, number_in, order, shown, split_heading
from .units import conversion, quantity_units, text_of_units
from .values import (
    axes_of,
    axis_of,
    axis_units,
    dimension_of,
    frozen,
    labels_of,
    matrix,
    numbers,
    require,
    root_units_of,
    units_of,
    vector,
)

__all__ = [
    "Axis",
    "Form",
    "Labelled",
    "Units",
    "as_labels",
    "axes_of",
    "axis_of",
    "axis_units",
    "column_names",
    "conversion",
    "dimension_of",
    "frozen",
    "is_array",
    "is_count",
    "joined",
    "labelled",
    "labels_of",
    "matches",
    "matrix",
    "number_in",
    "numbers",
    "order",
    "plain",
    "quantity_units",
    "require",
    "root_units_of",
    "shown",
    "split_heading",
    "stacked",
    "text_of_units",
    "units_of",
    "vector",
]
