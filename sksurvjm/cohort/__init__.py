"""The data model: cohorts, outcomes, time rules and expanded rows."""

from sksurvjm.cohort._as_of import as_of, read_landmark as read_landmark, with_history as with_history
from sksurvjm.cohort._build import make_cohort, nest_visits
from sksurvjm.cohort._columns import (
    parse_numbers as parse_numbers,
    plain_column as plain_column,
    read_column as read_column,
    to_field as to_field,
    trimmed as trimmed,
)
from sksurvjm.cohort._events import Events as Events
from sksurvjm.cohort._frames import (
    as_frame as as_frame,
    has_ids as has_ids,
    read_per_subject as read_per_subject,
    require_columns as require_columns,
)
from sksurvjm.cohort._history import (
    AT_RISK as AT_RISK,
    ENTRY as ENTRY,
    PLANNED as PLANNED,
    RECURRENCE as RECURRENCE,
    VISITS as VISITS,
    History as History,
    Records as Records,
    history_column as history_column,
    split_cohort as split_cohort,
)
from sksurvjm.cohort._labels import (
    average_unseen_levels as average_unseen_levels,
    check_spelling as check_spelling,
    label_key as label_key,
    match_labels as match_labels,
    unseen_levels_allowed as unseen_levels_allowed,
)
from sksurvjm.cohort._outcome import (
    COMPETING as COMPETING,
    Outcome as Outcome,
    check_follow_up as check_follow_up,
    check_pairing as check_pairing,
    read_outcome as read_outcome,
    structured_outcome as structured_outcome,
)
from sksurvjm.cohort._rows import Kind as Kind, Rows as Rows, read_rows as read_rows
from sksurvjm.cohort._start_stop import from_start_stop
from sksurvjm.cohort._subjects import name_list as name_list
from sksurvjm.cohort._time import (
    RELATIVE_TOLERANCE as RELATIVE_TOLERANCE,
    at_risk as at_risk,
    check_unit as check_unit,
    count_before as count_before,
    count_up_to as count_up_to,
    in_window as in_window,
    just_before as just_before,
    later as later,
    resolution as resolution,
    tied as tied,
    upper_edge as upper_edge,
)
from sksurvjm.cohort._types import (
    Cohort as Cohort,
    OutcomeTable as OutcomeTable,
    PerSubject as PerSubject,
    Table as Table,
)
from sksurvjm.cohort._visits import merge_visits as merge_visits

__all__ = ["as_of", "from_start_stop", "make_cohort", "nest_visits"]
