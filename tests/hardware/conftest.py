import fake_gpus
import pytest


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Fake cards. PATH holds the fake nvidia-smi and nothing else, so no real one can be reached."""
    fake = fake_gpus.Gpus(tmp_path)
    monkeypatch.setenv("PATH", str(fake.bin))
    monkeypatch.setenv("FAKE_GPUS", str(fake.path))
    monkeypatch.setenv("COLUMNS", "80")
    fake_gpus.install(monkeypatch.setattr)
    return fake
