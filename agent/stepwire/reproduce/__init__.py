"""The two papers' experiments, as sweeps over the product's own learners and tasks."""
