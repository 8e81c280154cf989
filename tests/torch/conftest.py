import pytest


@pytest.fixture
def fresh_dynamo():
    """Our back end changes Dynamo's settings for the process."""
    import torch

    torch.compiler.reset()
    config = torch._dynamo.config
    names = "recompile_limit", "fail_on_recompile_limit_hit", "enable_dynamo_decompositions"
    with config.patch({name: getattr(config, name) for name in names}):
        yield
