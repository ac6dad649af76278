"""From the inputs and the stored parts to the tasks that are left. Needs no model."""
