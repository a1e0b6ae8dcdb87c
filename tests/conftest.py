import os
import signal

pytest_plugins = ["support.postgres"]

_KEYS = ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "DEEPSEEK", "OPENROUTER")


def pytest_configure(config):
    os.environ["PATH"] = f"{config.rootpath / '.services/bin'}{os.pathsep}{os.environ['PATH']}"
    # No test may reach a real provider with the keys of whoever runs it.
    for provider in _KEYS:
        os.environ.pop(f"{provider}_API_KEY", None)
        os.environ.pop(f"{provider}_BASE_URL", None)
    # A shell's background job ignores SIGINT, and so would every process that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
