import nibabel
import numpy as np
import pytest
import torch

from instnorm_core.data.files import Geometry
from instnorm_core.measure.planes import planes
from instnorm_core.measure.thumbnails import thumbnails
from instnorm_core.norm.case import Case
from tests.support import floats, normal


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_image_shrinks_by_averaging(dtype, device):
    case = Case.of((normal(2, 3, 60, 80) + 100).to(device, dtype))
    shown = thumbnails(case, (4, 1), *planes(case.layout), 6, 20)
    for small, whole in ((shown.before, case.x), (shown.after, case.y)):
        blocks = floats(whole).reshape(6, 6, 10, 20, 4)[[4, 1]]
        np.testing.assert_allclose(small, blocks.mean(axis=(2, 4)), atol=1e-12)


def test_every_value_counts_where_the_blocks_are_uneven():
    case = Case.of(torch.eye(77).reshape(1, 77, 7, 11))
    shown = thumbnails(case, tuple(range(77)), *planes(case.layout), 3, 4)
    assert ((shown.before > 0).sum(axis=(1, 2)) == 1).all()


def test_a_signal_keeps_each_minimum_and_maximum_in_order(device):
    case = Case.of(normal(1, 2, 1000).to(device), weight=[1, -1])
    shown = thumbnails(case, (1,), *planes(case.layout), 1, 20)
    assert (np.diff(shown.places) > 0).all()
    for small, whole in ((shown.before, case.x), (shown.after, case.y)):
        stretches = np.sort(floats(whole)[0, 1].reshape(10, 100))
        assert (np.sort(small.reshape(10, 2)) == stretches[:, [0, -1]]).all()


@pytest.mark.parametrize("directions", ["RAS", "LAS", "LPI", "ASL", "IRP", "SPR"])
@pytest.mark.parametrize("shrink", [1, 2])
def test_a_scan_is_drawn_upright_however_it_is_stored(directions, shrink):
    body, sizes = floats(normal(4, 6, 8)), np.array([1.0, 2.0, 3.0])  # Right, anterior, superior.
    ornt = nibabel.orientations
    turn = ornt.ornt_transform(ornt.axcodes2ornt("RAS"), ornt.axcodes2ornt(directions))
    stored = ornt.apply_orientation(body, turn).copy()
    geometry = Geometry(directions, tuple(sizes[turn[:, 0].argsort()]))
    case, value = Case.of(stored[None, None]), np.flatnonzero(stored == body[1, 2, 3])[0]
    axial, coronal, sagittal = planes(case.layout, value, geometry)
    views = {axial: body[:, :, 3], coronal: body[:, 2], sagittal: body[1]}
    for plane, view in views.items():
        height, width = (side // shrink for side in plane.shape)
        upright = np.rot90(view).reshape(height, shrink, width, shrink).mean(axis=(1, 3))
        np.testing.assert_allclose(thumbnails(case, (0,), plane, height, width).before[0], upright)
    assert [plane.aspect for plane in views] == [12 / 4, 24 / 4, 24 / 12]
