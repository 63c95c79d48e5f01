"""Jobs as people see them: explanations, the dashboard and the report."""
