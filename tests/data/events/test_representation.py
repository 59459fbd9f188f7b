from dataclasses import replace

import numpy as np
import pytest

from core.errors import UserError
from data.events.representation import Events, Representation
from tests.support import reference_cases

CASES = reference_cases("representations.npz")
HISTOGRAM = Representation.from_name("stacked_histogram_dt=50_nbins=10")
MIXED = Representation.from_name("mixeddensity_stack_ne=500_nbins=10_cutoff=32")
VARIANTS = {
    "hist": HISTOGRAM,
    "hist_no_wrap": replace(HISTOGRAM, wrap_counts=False),
    "hist_no_cutoff": replace(HISTOGRAM, cutoff=None),
    "hist_3bins": replace(HISTOGRAM, bins=3),
    "hist_ds2": HISTOGRAM,
    "mixed": MIXED,
    "mixed_no_cutoff": Representation.from_name("mixeddensity_stack_dt=50_nbins=10"),
    "mixed_ds2": MIXED,
}


@pytest.mark.parametrize("case", CASES)
def test_tensors_equal_the_originals(case):
    assert set(VARIANTS) == set(CASES[case]) - {"events"}
    for name, representation in VARIANTS.items():
        got = representation.build(Events(*CASES[case]["events"].T), (6, 8), half_size=name.endswith("ds2"))
        np.testing.assert_array_equal(got, CASES[case][name], strict=True, err_msg=name)


@pytest.mark.parametrize("name", ["voxel_grid", "stacked_histogram_dt=0_nbins=10", "stacked_histogram_dt=50_nbins=999"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(UserError, match="ev_repr_name"):
        Representation.from_name(name)
