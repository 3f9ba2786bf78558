"""Small real data sets, as the tables that their users hold. ``data/CREDITS.md`` gives their origin."""

from importlib.resources import files

import numpy as np
import pandas as pd

_DAYS_IN_YEAR = 365.25


def _read(name: str) -> pd.DataFrame:
    with (files("sksurvjm.datasets") / "data" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def load_pbc() -> pd.DataFrame:
    """Load the Mayo Clinic trial in primary biliary cholangitis: 1,945 visits of 312 patients.

    Returns
    -------
    pandas.DataFrame
        One row per visit. Per patient: ``id``, ``futime`` (days to exit), ``status`` (0 censored, 1
        transplant, 2 death), ``trt`` (1 for D-penicillamine), ``age`` and ``sex``. Per visit: ``day``, the
        signs ``ascites``, ``hepato``, ``spiders`` and ``edema``, the tests ``bili``, ``chol``, ``albumin``,
        ``alk.phos``, ``ast``, ``platelet`` and ``protime``, and ``stage``. Derived from these: ``year`` and
        ``years`` (``day`` and ``futime`` in years), ``death`` (0/1), and the natural logarithms ``log_bili``,
        ``log_protime``, ``log_ast`` and ``log_platelet``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> sj.datasets.load_pbc()[["id", "day", "bili", "futime", "status"]].head(2)
       id  day  bili  futime  status
    0   1    0  14.5     400       2
    1   1  192  21.3     400       2
    """
    table = _read("pbcseq")
    return table.assign(
        year=table["day"] / _DAYS_IN_YEAR,
        years=table["futime"] / _DAYS_IN_YEAR,
        death=(table["status"] == 2).astype(np.int64),
        **{f"log_{name}": np.log(table[name]) for name in ("bili", "protime", "ast", "platelet")},
    )


def load_heart() -> pd.DataFrame:
    """Load the Stanford heart transplant study: 172 start-stop rows of 103 patients.

    Returns
    -------
    pandas.DataFrame
        ``id``; ``start`` and ``stop`` (days since acceptance); ``event`` (death); ``age`` (years, less 48);
        ``year`` (of acceptance, since November 1967); ``surgery`` (an earlier bypass); and ``transplant``,
        which turns from 0 to 1 during follow-up.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> heart = sj.datasets.load_heart()
    >>> len(heart), int(heart["event"].sum())
    (172, 75)
    """
    return _read("heart")


def load_kidney() -> pd.DataFrame:
    """Load the times to infection of two catheters in each of 38 dialysis patients.

    Returns
    -------
    pandas.DataFrame
        One row per catheter: ``id`` (the patient); ``time`` (days since insertion); ``status`` (1 for
        infection); ``age``; ``sex`` (1 male, 2 female); ``disease``; ``frail`` (the original study's estimate
        of the frailty, not a covariate); and the derived 0/1 column ``female``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> kidney = sj.datasets.load_kidney()
    >>> len(kidney), int(kidney["status"].sum())
    (76, 58)
    """
    table = _read("kidney")
    return table.assign(female=(table["sex"] == 2).astype(np.int64))


def load_cgd() -> pd.DataFrame:
    """Load a trial of interferon in chronic granulomatous disease: 203 start-stop rows of 128 patients.

    Returns
    -------
    pandas.DataFrame
        ``id``; ``center``; ``treat``; ``sex``; ``age``; ``inherit``; ``steroids``; ``tstart`` and ``tstop``
        (days since randomisation); ``status`` (1 for a serious infection, which can recur); and the derived
        0/1 columns ``interferon`` and ``female``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> cgd = sj.datasets.load_cgd()
    >>> len(cgd), int(cgd["status"].sum())
    (203, 76)
    """
    table = _read("cgd")
    return table.assign(
        interferon=(table["treat"] == "rIFN-g").astype(np.int64),
        female=(table["sex"] == "female").astype(np.int64),
    )


def load_rats() -> pd.DataFrame:
    """Load the times to a tumour of 300 rats, in 100 litters of three with one treated.

    Returns
    -------
    pandas.DataFrame
        One row per rat: ``litter``; ``rx`` (1 if treated); ``time``; ``status`` (1 for a tumour); ``sex``;
        and the derived 0/1 column ``male``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> rats = sj.datasets.load_rats()
    >>> len(rats), int(rats["status"].sum())
    (300, 42)
    """
    table = _read("rats")
    return table.assign(male=(table["sex"] == "m").astype(np.int64))


def load_colon() -> pd.DataFrame:
    """Load a trial of adjuvant chemotherapy for colon cancer: recurrence and death of 929 patients.

    Returns
    -------
    pandas.DataFrame
        One row per patient: ``id``; the arm ``rx`` ("Obs", "Lev" or "Lev+5FU"); ``sex`` (1 male); ``age``;
        the 0/1 columns ``obstruct``, ``perfor``, ``adhere``, ``surg`` (a long wait after surgery) and
        ``node4`` (more than four positive nodes); ``nodes`` and ``differ`` (the grade), which have missing
        values; ``extent``; ``recurrence`` (0/1) and ``recurrence_time``; ``death`` (0/1) and ``time``; and
        the derived 0/1 column ``lev5fu``. Times are in days. Seven recurrences are on the last day.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> colon = sj.datasets.load_colon()
    >>> int(colon["recurrence"].sum()), int(colon["death"].sum())
    (468, 452)
    """
    table = _read("colon")
    recurrences, deaths = (table[table["etype"] == kind].set_index("id") for kind in (1, 2))
    patients = deaths.drop(columns=["etype", "status", "time"]).assign(
        rx=pd.Categorical(deaths["rx"], ["Obs", "Lev", "Lev+5FU"]),
        recurrence=recurrences["status"],
        recurrence_time=recurrences["time"],
        death=deaths["status"],
        time=deaths["time"],
        lev5fu=(deaths["rx"] == "Lev+5FU").astype(np.int64),
    )
    return patients.reset_index()
