"""No release takes away a layer, a month or an observed cell that the user did not give up."""

from dataclasses import replace

import pytest

from eo_fill.archive import Origin
from eo_fill.core.errors import EoFillError
from eo_fill.model.fill.filled_month import Flag
from eo_fill.product.read.releases import read_release
from eo_fill.product.write.gate import Consent
from tests.product.synthetic import CONSISTENCY, Publisher, cells, filled_month, item_of, layer_spec

MONTH, SOURCE = "2016-11", Origin("lai.nc", "", False)


def draft(publisher, spec=None, rows_filled=0, origin=SOURCE, consistency=CONSISTENCY):
    spec = spec or layer_spec()
    filled = replace(filled_month(spec, MONTH), consistency=consistency)
    filled.flag[1 : 1 + rows_filled] = Flag.LINK
    item = item_of(publisher.store, spec, MONTH, filled, "key", origin)
    return replace(publisher.draft([], spec), items=[item])


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    publisher = Publisher(tmp_path_factory.mktemp("gate"))
    publisher.publish(draft(publisher))
    return publisher


WITHOUT_NDVI = CONSISTENCY.model_copy(update={"inputs_present": [], "inputs_missing": ["ndvi"]})
COARSE = layer_spec(cells=cells(shape=(5, 10)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: draft(p, layer_spec(name="fpar")), "the whole layer lai"),
        (lambda p: p.draft(["2016-12"]), 'items of lai for 2016-11.*skip = ."2016-11"'),
        (lambda p: draft(p, rows_filled=6, origin=None), "observations of lai for 2016-11.*skip"),
        (lambda p: draft(p, consistency=WITHOUT_NDVI), "observations of ndvi.*layers.ndvi"),
        (lambda p: draft(p, rows_filled=1), 'observed cells of lai.*accept = ."2016-11"'),
        (lambda p: draft(p, COARSE, rows_filled=4), "observed cells of lai"),
    ],
    ids=["layer", "month", "observations", "input", "cells", "most cells of another grid"],
)
def test_a_loss_is_refused_and_names_the_way_to_ask_for_it(product, change, message):
    before = read_release(product.store)
    with pytest.raises(EoFillError, match=message):
        product.publish(change(product), version="2")
    assert read_release(product.store) == before


def test_consent_covers_just_what_it_names(empty):
    empty.publish(draft(empty))
    for consent in (Consent({"lai": ["2016-12"], "ndvi": [MONTH]}), Consent(fewer_layers=True)):
        with pytest.raises(EoFillError, match="observed cells"):
            empty.publish(draft(empty, rows_filled=1), consent=consent)
    empty.publish(draft(empty, rows_filled=1), consent=Consent({"lai": [MONTH]}))
    last = empty.publish(draft(empty, rows_filled=2), consent=Consent(redefined=["lai"]))
    assert read_release(empty.store) == last
