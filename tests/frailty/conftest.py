import pytest

import sksurvjm as sj


def flat(table, columns, event="event"):
    outcome = table.rename(columns={event: "event"})
    return table[columns], outcome[[name for name in ("event", "time", "entry") if name in outcome]]


@pytest.fixture(scope="session")
def heart():
    return sj.from_start_stop(
        sj.datasets.load_heart(),
        id="id",
        start="start",
        stop="stop",
        event="event",
        baseline=["age", "year", "surgery"],
        varying=["transplant"],
    )


@pytest.fixture(scope="session")
def cgd():
    return sj.from_start_stop(
        sj.datasets.load_cgd(),
        id="id",
        start="tstart",
        stop="tstop",
        event="status",
        baseline=["interferon", "age"],
        recurrent=True,
    )


@pytest.fixture(scope="session")
def kidney():
    return flat(sj.datasets.load_kidney(), ["age", "female", "id"], "status")


@pytest.fixture(scope="session")
def rats():
    return flat(sj.datasets.load_rats(), ["rx", "male", "litter"], "status")


@pytest.fixture(scope="session")
def late_entry(reference):
    return flat(reference("late_entry_clusters"), ["x1", "x2", "x3", "cluster"])


@pytest.fixture(scope="session")
def simulate():
    def draw(*args, **options):
        return flat(sj.datasets.make_frailty(*args, **options), ["x1", "x2", "cluster"])

    return draw
