import pytest


@pytest.fixture
def fresh_dynamo():
    """Our back end raises Dynamo's limits for the process."""
    import torch

    torch.compiler.reset()
    config = torch._dynamo.config
    names = "recompile_limit", "fail_on_recompile_limit_hit"
    with config.patch({name: getattr(config, name) for name in names}):
        yield
