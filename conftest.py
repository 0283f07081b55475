from hypothesis import HealthCheck, settings

# The same examples on every run, and no time limits, which would measure the machine.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
