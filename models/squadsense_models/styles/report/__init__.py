"""A model as an analyst takes it away: one HTML page, or CSV files."""

from squadsense_models.styles.report.page import render_page
from squadsense_models.styles.report.tables import write_population, write_tables

__all__ = ["render_page", "write_population", "write_tables"]
