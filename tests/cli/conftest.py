from tests.support.command import command  # noqa: F401
