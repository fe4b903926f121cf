"""One AdamW step over many small tensors: for-loop, foreach and fused. Run: gpubench run examples/optimizer.py

A step changes the parameters and the optimizer's state. gpubench notices, and puts them back before each call.
"""

import torch

import gpubench

PROVIDERS = {"for-loop": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}


@gpubench.benchmark(tensors=[20, 100], provider=PROVIDERS)
def adamw(tensors, provider, device):
    parameters = [torch.randn(64 if device == "cpu" else 512, 256, device=device) for _ in range(tensors)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    # `capturable` keeps the step count on the card, which --timer graph needs.
    optimizer = torch.optim.AdamW(parameters, capturable=device != "cpu", **provider)
    optimizer.step()  # makes the state
    return gpubench.Case(
        lambda parameters: optimizer.step(),
        args=(parameters,),
        output=lambda returned, parameters: parameters,
        # It reads the parameter, its gradient and two moments, and writes all but the gradient.
        bytes=7 * sum(parameter.nbytes for parameter in parameters),
    )
