"""Run the workers, which take jobs, build them and publish the results."""
