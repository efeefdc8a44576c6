"""Build releases on a schedule, and publish the wheels as a pip index."""
