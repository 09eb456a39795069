from .export import export as export
from .export import export_splits as export_splits
from .rendering import charts as charts
from .rendering import plot as plot
from .rendering import write_report as write_report
