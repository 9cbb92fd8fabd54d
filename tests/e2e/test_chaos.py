"""A short campaign of `make chaos`, and the same on a keyfold with bugs."""

import pytest

from chaos.campaign import Campaign
from chaos.plants import PLANTS, plant
from chaos.shards import Shards

pytestmark = pytest.mark.timeout(300)


def run_campaign(keyfold, servers, create_database, faults):
    shards = servers.enter_context(Shards())
    with Campaign(keyfold, shards, create_database("sqlite"), seed=1) as campaign:
        return campaign.run(faults)


def test_the_guarantees_hold_through_one_fault_of_each_kind(keyfold, servers, create_database):
    report = run_campaign(keyfold, servers, create_database, faults=17)
    assert not report.findings, "\n".join(finding.text for finding in report.findings[:5])
    assert len({kind for _, _, kind in report.faults}) == 17


def test_planted_bugs_are_found(keyfold, servers, create_database, tmp_path, monkeypatch):
    plant(PLANTS, tmp_path)  # All must still fit, though some take a long campaign to show.
    monkeypatch.setenv("KEYFOLD_BIN", str(plant(["overwrite", "unmarked", "dropped"], tmp_path)))
    report = run_campaign(keyfold, servers, create_database, faults=0)
    subjects = {finding.subject for finding in report.findings}
    assert subjects >= {"packed", "jobs"} and subjects & {"persisted", "SQL"}
    assert not subjects & {"plain", "spread"}
