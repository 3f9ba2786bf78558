"""The data model: cohorts, outcomes, time rules and expanded rows."""

from sksurvjm.cohort._as_of import (
    as_it_stood as as_it_stood,
    as_of,
    read_landmark as read_landmark,
    time_at as time_at,
)
from sksurvjm.cohort._by_partition import (
    WholeOutcome as WholeOutcome,
    by_partition as by_partition,
    match_by_id as match_by_id,
    shares_of as shares_of,
    subjects_of as subjects_of,
)
from sksurvjm.cohort._calendar import read_dates as read_dates, read_unit as read_unit
from sksurvjm.cohort._columns import (
    parse_numbers as parse_numbers,
    parse_times as parse_times,
    plain_column as plain_column,
    read_column as read_column,
    trimmed as trimmed,
)
from sksurvjm.cohort._events import RECURRENCE as RECURRENCE, Events as Events
from sksurvjm.cohort._frames import (
    as_frame as as_frame,
    has_ids as has_ids,
    read_per_subject as read_per_subject,
    read_schema,
    require_columns as require_columns,
)
from sksurvjm.cohort._grid import Resolution as Resolution, check_step as check_step, ramp as ramp
from sksurvjm.cohort._history import (
    AT_RISK as AT_RISK,
    ENTRY as ENTRY,
    PLANNED as PLANNED,
    UNSCORED as UNSCORED,
    History as History,
    Records as Records,
    as_numbers as as_numbers,
)
from sksurvjm.cohort._labels import (
    check_spelling as check_spelling,
    label_key as label_key,
    match_labels as match_labels,
)
from sksurvjm.cohort._levels import Levels as Levels, UnseenRule as UnseenRule
from sksurvjm.cohort._meaning import (
    ask_about_rounding as ask_about_rounding,
    cause_names as cause_names,
    find_resolution as find_resolution,
)
from sksurvjm.cohort._nested import (
    history_to_column as history_to_column,
    split_cohort as split_cohort,
    with_history as with_history,
)
from sksurvjm.cohort._outcome import (
    Outcome as Outcome,
    check_follow_up as check_follow_up,
    check_pairing as check_pairing,
    outcome_frame as outcome_frame,
    read_outcome as read_outcome,
    structured_outcome as structured_outcome,
)
from sksurvjm.cohort._packed import holds_numbers as holds_numbers
from sksurvjm.cohort._rows import (
    Kind as Kind,
    Rows as Rows,
    count_so_far as count_so_far,
    position_after as position_after,
    read_rows as read_rows,
    sort_key as sort_key,
)
from sksurvjm.cohort._schema import KeepsSchema as KeepsSchema, Schema
from sksurvjm.cohort._storage import VISITS as VISITS, history_column as history_column
from sksurvjm.cohort._time import (
    at_risk as at_risk,
    count_before as count_before,
    count_up_to as count_up_to,
    just_before as just_before,
    later as later,
    read_times as read_times,
    resolution as resolution,
    tied as tied,
    time_order as time_order,
    upper_edge as upper_edge,
)
from sksurvjm.cohort._training import read_cohort as read_cohort, read_history as read_history
from sksurvjm.cohort._types import (
    Cohort as Cohort,
    OutcomeTable as OutcomeTable,
    PerSubject as PerSubject,
    Table as Table,
)
from sksurvjm.cohort._unscored import (
    MissingValueError as MissingValueError,
    Reasons as Reasons,
    unscored as unscored,
)
from sksurvjm.cohort._unseen import Unseen as Unseen, observed_outcome as observed_outcome
from sksurvjm.cohort.tables._build import make_cohort, nest_visits
from sksurvjm.cohort.tables._recipe import Recipe
from sksurvjm.cohort.tables._start_stop import from_start_stop
from sksurvjm.cohort.tables._subjects import name_list as name_list
from sksurvjm.cohort.tables._visits import with_plan as with_plan

__all__ = ["Recipe", "Schema", "as_of", "from_start_stop", "make_cohort", "nest_visits", "read_schema"]
